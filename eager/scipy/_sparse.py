"""Sparse arrays whose values a transform follows. Their pattern is SciPy's object, and their values are one tensor.

Every operation gathers and sums those values, so a derivative is as sparse as they are. A stored zero stays stored.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from eager._core import callers, ref
from eager._core.caching import cached_property
from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager.api.coercion import zeros_beside
from eager.scipy._host import Array, Numbering, array, beside, floats, numbers
from eager.scipy._namespace import Followed, exported, is_plain

FORMATS = ("csr", "csc", "coo", "dia")
_OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "matmul": operator.matmul,
}


def is_sparse(x: Any) -> bool:
    return isinstance(x, Sparse) or bool(sparse.issparse(x))


def _summed(places: Any, values: Array, count: int) -> Array:
    total: Array = zeros_beside(values, (count, *values.shape[1:]), values.dtype)
    np.add.at(total, places, values)
    return total


class _Matrix(Tensor):
    """Where SciPy gives an ``np.matrix``. It refuses the operators that mean something else for that."""

    def __mul__(self, other: Any) -> Any:
        return self._refuse() if np.ndim(other) else ref.alias(super().__mul__(other), _Matrix)

    __rmul__ = __mul__

    def _refuse(self, *_: Any) -> Any:
        raise TypeError("a sparse matrix gave this in place of an np.matrix; write @ or np.multiply, or use csr_array")

    __pow__ = _refuse
    A = property(lambda self: ref.alias(self, Tensor))
    A1 = property(lambda self: self.A.reshape(-1))


class Sparse(Followed):
    """``data`` lies as that of ``layout`` does, whose own numbers mean nothing."""

    __array_ufunc__, ndim = None, 2

    def __init__(self, layout: Any, data: Array) -> None:
        if layout.ndim != 2:
            raise TypeError(f"a sparse array whose values a transform follows must have two axes, not {layout.ndim}")
        self.layout, self.data, self.shape, self.format = layout, data, layout.shape, layout.format
        self.kind, self.is_matrix = type(layout), isinstance(layout, sparse.spmatrix)
        self.title = f"scipy.sparse.{self.kind.__name__}"

    @staticmethod
    def of(x: Any) -> "Sparse":
        """Every element of a dense tensor is stored, since a zero has derivatives too."""
        if isinstance(x, Sparse):
            return x
        if not sparse.issparse(x) and is_plain(x := array(np.atleast_2d(array(x)))):
            x = sparse.coo_array(numbers(x))
        if isinstance(x, Tensor):
            return Sparse(sparse.coo_array(np.ones(x.shape, bool)), x.reshape(-1).copy())
        x = x.copy() if x.format in FORMATS else x.tocsr()
        return Sparse(x, array(x.data))

    @staticmethod
    def gathered(found: Any, numbering: Numbering) -> "Sparse":
        """From what SciPy has made of ``numbered`` arrays."""
        found = found if found.format in FORMATS else found.tocsr()
        return Sparse(found, numbering.gather(found.data))

    def holding(self, data: Any) -> Any:
        """SciPy's object with these values."""
        found = self.layout.copy()
        found.data = np.array(data)
        return found

    def numbered(self, numbering: Numbering) -> Any:
        """SciPy's object with numbers for the values, of which no two have one place."""
        single = self.like(*self.entries(), self.shape, "csc" if self.format == "csc" else "csr")
        return single.holding(numbering.number(single.data)).asformat(self.format)

    def in_scipy(self, caller: str) -> Any:
        return self.holding(exported(self.data, caller))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if callers.is_sparse_operator():
            return np.array(None)
        raise self.refusal(callers.library_calling() or "np.asarray")

    @cached_property
    def _places(self) -> tuple[Any, Any, Any]:
        """The row and the column of each stored element, and for diagonals its position in the data."""
        layout = self.layout
        if self.format == "coo":
            return layout.row.astype(np.int64), layout.col.astype(np.int64), None
        if self.format == "dia":
            columns = np.broadcast_to(np.arange(layout.data.shape[1]), layout.data.shape)
            rows = columns - layout.offsets[:, None]
            inside = (rows >= 0) & (rows < self.shape[0]) & (columns < self.shape[1])
            return rows[inside], columns[inside], np.flatnonzero(inside)
        pair = np.repeat(np.arange(len(layout.indptr) - 1), np.diff(layout.indptr)), layout.indices.astype(np.int64)
        return (*pair, None) if self.format == "csr" else (*pair[::-1], None)

    def entries(self) -> tuple[Any, Any, Array]:
        rows, columns, chosen = self._places
        if (data := array(self.data)).shape != self.layout.data.shape:
            raise ValueError(f"{self.title}: its data must keep the shape {self.layout.data.shape}, not {data.shape}")
        return rows, columns, data if chosen is None else data.reshape(-1)[chosen]

    def like(self, rows: Any, columns: Any, values: Array, shape: Any, format: str) -> "Sparse":
        """An array, or a matrix if this is one, of these entries. Those in one place add up."""
        if format not in FORMATS:
            raise TypeError(f"a sparse array whose values a transform follows is one of {FORMATS}, not {format!r}")
        kind = getattr(sparse, f"{format}_{'matrix' if self.is_matrix else 'array'}")
        if format == "coo":
            return Sparse(kind((np.ones(len(rows)), (rows, columns)), shape), values)
        if format == "dia":
            offsets, which = np.unique(columns - rows, return_inverse=True)
            data = _summed(which * shape[1] + columns, values, len(offsets) * shape[1]).reshape(len(offsets), shape[1])
            return Sparse(kind((np.ones(data.shape), offsets), shape), data)
        (major, minor), (count, width) = ((rows, columns), shape) if format == "csr" else ((columns, rows), shape[::-1])
        if not (np.diff(keys := major * width + minor) > 0).all():
            keys, places = np.unique(keys, return_inverse=True)
            (major, minor), values = np.divmod(keys, width), _summed(places, values, len(keys))
        starts = np.searchsorted(major, np.arange(count + 1))
        layout = kind((np.ones(len(keys)), minor, starts), shape)
        layout.indices, layout.indptr = (
            sparse.safely_cast_index_arrays(layout)
            if max(*shape, len(keys)) < 2**31
            else (layout.indices, layout.indptr)
        )
        return Sparse(layout, values)

    def _with(self, data: Array) -> "Sparse":
        return Sparse(self.layout, data)

    def __getattr__(self, name: str) -> Any:
        if name in ("coords", "col", "indices", "indptr", "nnz", "offsets", "row", "size", "getnnz"):
            return getattr(self.layout, name)
        if name[:2] == "to" and name[2:] in FORMATS:
            return lambda copy=False: self.asformat(name[2:], copy)
        return super().__getattr__(name)

    def __repr__(self) -> str:
        return (
            f"<{self.kind.__name__} of shape {self.shape} with {self.nnz} stored elements, which a transform follows>"
        )

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    def asformat(self, format: str | None, copy: bool = False) -> "Sparse":
        found = self if format in (None, self.format) else self.like(*self.entries(), self.shape, format)
        return found.copy() if copy or found is not self else found

    def toarray(self) -> Array:
        rows, columns, values = self.entries()
        return _summed(rows * self.shape[1] + columns, values, self.shape[0] * self.shape[1]).reshape(self.shape)

    def _dense(self, x: Array) -> Array:
        return ref.alias(x, _Matrix) if self.is_matrix else x

    def todense(self) -> Array:
        return self._dense(self.toarray())

    def copy(self) -> "Sparse":
        return self._with(self.data.copy())

    def astype(self, dtype: Any) -> "Sparse":
        return self._with(self.data.astype(dtype))

    def conj(self) -> "Sparse":
        return self._with(np.conj(self.data))

    conjugate = conj

    def transpose(self) -> "Sparse":
        if self.format != "dia":
            return Sparse(self.layout.T, self.data)
        rows, columns, values = self.entries()
        return self.like(columns, rows, values, self.shape[::-1], "dia")

    T = property(transpose)
    real = property(lambda self: self._with(self.data.real))
    imag = property(lambda self: self._with(self.data.imag))

    def diagonal(self, k: int = 0) -> Array:
        rows, columns, values = self.entries()
        chosen, length = np.flatnonzero(columns - rows == k), min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0))
        return _summed(np.minimum(rows, columns)[chosen], values[chosen], max(length, 0))

    def trace(self, offset: int = 0) -> Array:
        return self.diagonal(offset).sum()

    def sum(self, axis: int | None = None) -> Array:
        *places, values = self.entries()
        if axis is None:
            return values.sum()
        kept = 1 - axis_index("sum", axis, 2)
        found = _summed(places[kept], values, self.shape[kept])
        return self._dense(np.expand_dims(found, axis)) if self.is_matrix else found

    def mean(self, axis: int | None = None) -> Array:
        return (self / (self.shape[0] * self.shape[1] if axis is None else self.shape[axis])).sum(axis)

    def __getitem__(self, key: Any) -> Any:
        found = self.asformat("csr" if self.format in ("coo", "dia") else None).numbered(numbering := Numbering())[
            numbers(key)
        ]
        return Sparse.gathered(found, numbering) if sparse.issparse(found) else numbering.gather(found)[()]

    def __neg__(self) -> "Sparse":
        return self._with(-self.data)

    def __abs__(self) -> "Sparse":
        single = self.asformat(self._compressed)
        return single._with(abs(single.data))

    def power(self, n: Any) -> "Sparse":
        if isinstance(n, Tensor) or np.ndim(n) or not n > 0:
            raise ValueError("the power of a sparse array whose values a transform follows must be a positive number")
        single = self.like(*self.entries(), self.shape, self._compressed)
        return single._with(single.data**n)

    def __pow__(self, n: Any) -> "Sparse":
        return reduce(operator.matmul, [self] * n) if self.is_matrix and n > 0 else self.power(n)

    @property
    def _compressed(self) -> str:
        return "csc" if self.format == "csc" else "csr"

    def _check_shape(self, other: Any) -> None:
        if other.shape != self.shape:
            raise ValueError(f"inconsistent shapes {self.shape} and {other.shape}")

    def __add__(self, other: Any) -> Any:
        if not is_sparse(other):
            if isinstance(other, (int, float)) and other == 0:  # as `sum` begins
                return self.copy()
            if not np.ndim(other):
                raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
            return self._dense(self.toarray() + np.broadcast_to(array(other), self.shape))
        self._check_shape(other := Sparse.of(other))
        rows, columns, values = map(np.concatenate, zip(self.entries(), other.entries(), strict=True))
        return self.like(rows, columns, values, self.shape, self._compressed)

    def __radd__(self, other: Any) -> Any:
        return Sparse.of(other) + self if is_sparse(other) else self + other

    def __sub__(self, other: Any) -> Any:
        return self + (-other if is_sparse(other) or np.isscalar(other) else -array(other))

    def __rsub__(self, other: Any) -> Any:
        return (-self).__radd__(other)

    def multiply(self, other: Any) -> "Sparse":
        if not is_sparse(other) and not np.ndim(other):
            return self._with(self.data * (array(other) if isinstance(other, Tensor) else other))
        if not is_sparse(other):
            rows, columns, values = self.entries()
            factors = np.atleast_2d(array(other))
            if np.broadcast_shapes(factors.shape, self.shape) != self.shape:
                raise ValueError(f"inconsistent shapes {self.shape} and {factors.shape}")
            factors = factors[rows * (factors.shape[0] > 1), columns * (factors.shape[1] > 1)]
            return self.like(rows, columns, values * factors, self.shape, "coo")
        self._check_shape(other)
        left, right = (self.like(*x.entries(), self.shape, "csr").entries() for x in (self, Sparse.of(other)))
        keys = [rows * self.shape[1] + columns for rows, columns, _ in (left, right)]
        _, i, j = np.intersect1d(keys[0], keys[1], assume_unique=True, return_indices=True)
        return self.like(left[0][i], left[1][i], left[2][i] * right[2][j], self.shape, self._compressed)

    def _times(self, other: Any, product: Callable[[Any], Any]) -> Any:
        return product(other) if self.is_matrix and (is_sparse(other) or np.ndim(other)) else self.multiply(other)

    def __mul__(self, other: Any) -> Any:
        return self._times(other, self.__matmul__)

    def __rmul__(self, other: Any) -> Any:
        return Sparse.of(other) * self if is_sparse(other) else self._times(other, self.__rmatmul__)

    def __truediv__(self, other: Any) -> "Sparse":
        if is_sparse(other):
            raise TypeError("the quotient of two sparse arrays is dense; use toarray()")
        return self.multiply(1 / (other if isinstance(other, (int, float, complex)) else floats(other)))

    def _scaled_in_place(self, function: Callable[[Any, Any], Any], factor: Any) -> Any:
        if is_sparse(factor) or np.ndim(factor):
            return NotImplemented
        self.data = function(self.data, factor)
        return self

    def __imul__(self, other: Any) -> Any:
        return self._scaled_in_place(operator.mul, other)

    def __itruediv__(self, other: Any) -> Any:
        return self._scaled_in_place(operator.truediv, other)

    def __matmul__(self, other: Any) -> Any:
        given, other = other, Sparse.of(other) if is_sparse(other) else array(other)
        if not 0 < other.ndim <= 2 or other.shape[0] != self.shape[1]:
            raise ValueError(f"matmul: dimension mismatch between shapes {self.shape} and {other.shape}")
        rows, columns, values = self.entries()
        if not isinstance(other, Sparse):
            terms = (values if other.ndim == 1 else values[:, None]) * other[columns]
            return beside(given, _summed(rows, terms, self.shape[0]))
        other = other.like(*other.entries(), other.shape, "csr")
        counts = np.diff(other.indptr)[columns]  # each entry meets one row of the other
        i = np.repeat(np.arange(len(rows)), counts)
        j = np.arange(len(i)) + np.repeat(other.indptr[columns] - (np.cumsum(counts) - counts), counts)
        shape = (self.shape[0], other.shape[1])
        return self.like(rows[i], other.entries()[1][j], values[i] * other.data[j], shape, self._compressed)

    def __rmatmul__(self, other: Any) -> Any:
        return Sparse.of(other) @ self if is_sparse(other) else beside(other, (self.T @ array(other).T).T)

    def dot(self, other: Any) -> Any:
        return self @ other if is_sparse(other) or np.ndim(other) else self.multiply(other)

    def __eq__(self, other: object) -> Any:
        raise TypeError("a sparse array whose values a transform follows cannot be compared; compare its data")

    __hash__ = None  # type: ignore[assignment]


def operate(name: str, left: Any, right: Any) -> Any:
    """An operator between a tensor and one of SciPy's sparse arrays."""
    if name not in _OPERATORS:
        return NotImplemented
    if is_plain(left if isinstance(left, Tensor) else right):
        return _OPERATORS[name](exported(left, name), exported(right, name))
    return _OPERATORS[name](*[x if isinstance(x, Tensor) else Sparse.of(x) for x in (left, right)])
