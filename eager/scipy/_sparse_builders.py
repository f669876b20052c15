"""``scipy.sparse``: the constructors. Most only move values, so SciPy arranges their numbers and we gather them."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from eager.scipy._host import Array, Numbering, array, numbers
from eager.scipy._namespace import MAKERS, class_rule, rule
from eager.scipy._sparse import FORMATS, Sparse, is_sparse


def _finished(found: Sparse, format: str | None, dtype: Any) -> Sparse:
    found = found.asformat(format)
    return found if dtype is None else found.astype(dtype)


def _class(format: str, family: str) -> None:
    def build(arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Sparse:
        kind = getattr(sparse, f"{format}_{family}")
        if not isinstance(arg1, tuple):
            found = Sparse.of(arg1).asformat(format)
            return _finished(Sparse(kind(found.layout, shape), found.data.copy() if copy else found.data), None, dtype)
        values, places = array(arg1[0]), numbers(arg1[1:])
        if len(places) == 1 and format != "dia":
            kind = getattr(sparse, f"coo_{family}")
        layout = kind((np.ones(values.shape), *places), shape)
        values = values.reshape(-1)[: layout.data.size].reshape(layout.data.shape)
        return _finished(Sparse(layout, values.copy() if copy else values), format, dtype)

    class_rule("sparse", f"{format}_{family}", build)


for _format in FORMATS:
    _class(_format, "array")
    _class(_format, "matrix")
    MAKERS["sparse"][f"isspmatrix_{_format}"] = lambda _, theirs: partial(_is_kind, theirs)


def _is_kind(test: Any, x: Any) -> bool:
    return bool(test(x.layout if isinstance(x, Sparse) else x))


MAKERS["sparse"] |= dict.fromkeys(["issparse", "isspmatrix"], lambda _, theirs: partial(_is_kind, theirs))


def _numbered(x: Any, numbering: Numbering, depth: int) -> Any:
    """Blocks, which lie so deep in lists."""
    if depth:
        return [_numbered(each, numbering, depth - 1) for each in x]
    if x is None:
        return None
    found = Sparse.of(x).numbered(numbering)
    return found if is_sparse(x) else found.toarray()


def _arranged(name: str, blocks: Any, depth: int, format: str | None, dtype: Any, *options: Any) -> Sparse:
    found = getattr(sparse, name)(_numbered(blocks, numbering := Numbering(), depth), *options)
    return _finished(Sparse.gathered(found, numbering), format, dtype)


def _stacking(name: str, depth: int) -> None:
    rule("sparse", name)(lambda blocks, format=None, dtype=None: _arranged(name, blocks, depth, format, dtype))


for _name, _depth in (("hstack", 1), ("vstack", 1), ("bmat", 2), ("block_array", 2)):
    _stacking(_name, _depth)


@rule("sparse")
def block_diag(mats: Any, format: str | None = None, dtype: Any = None) -> Sparse:
    return _arranged("block_diag", mats, 1, format, dtype)


@rule("sparse")
def tril(A: Any, k: int = 0, format: str | None = None) -> Sparse:
    return _arranged("tril", A, 0, format, None, k)


@rule("sparse")
def triu(A: Any, k: int = 0, format: str | None = None) -> Sparse:
    return _arranged("triu", A, 0, format, None, k)


def _of_diagonals(name: str) -> None:
    @rule("sparse", name)
    def build(diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None) -> Sparse:
        number = (numbering := Numbering()).number
        given = list(map(number, diagonals)) if isinstance(diagonals, (list, tuple)) else number(diagonals)
        found = getattr(sparse, name)(given, offsets=numbers(offsets), shape=shape)
        return _finished(Sparse.gathered(found, numbering), format, dtype)


_of_diagonals("diags")
_of_diagonals("diags_array")


@rule("sparse")
def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: str | None = None) -> Sparse:
    found = sparse.spdiags((numbering := Numbering()).number(data), numbers(diags), m, n)
    return Sparse.gathered(found, numbering).asformat(format)


@rule("sparse")
def kron(A: Any, B: Any, format: str | None = None) -> Sparse:
    a, b = Sparse.of(A), Sparse.of(B)
    (i, j, x), (k, m, y), (height, width) = a.entries(), b.entries(), b.shape
    rows, columns = (i[:, None] * height + k).ravel(), (j[:, None] * width + m).ravel()
    model = a if is_sparse(A) and not (a.is_matrix and is_sparse(B)) else b
    return model.like(
        rows, columns, (x[:, None] * y).reshape(-1), (a.shape[0] * height, a.shape[1] * width), format or "coo"
    )


@rule("sparse")
def kronsum(A: Any, B: Any, format: str | None = None) -> Sparse:
    a, b = Sparse.of(A), Sparse.of(B)
    if a.shape[0] != a.shape[1] or b.shape[0] != b.shape[1]:
        raise ValueError("A and B must be square")
    eye = partial(sparse.eye if a.is_matrix and b.is_matrix else sparse.eye_array, dtype=bool)
    return (kron(eye(b.shape[0]), a) + kron(b, eye(a.shape[0]))).asformat(format)  # type: ignore[no-any-return]


@rule("sparse")
def find(A: Any) -> tuple[Any, Any, Array]:
    a = Sparse.of(A)
    return a.like(*a.entries(), a.shape, "csr").entries()
