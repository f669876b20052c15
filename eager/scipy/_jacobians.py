"""Sparse Jacobians and Hessians. Columns that share no row get one colour, and one derivative finds them all."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from eager._core.convert import operand
from eager._core.dtypes import is_float
from eager.scipy._callbacks import Callback, Pure, apart
from eager.scipy._host import Array, array, constant, numbers
from eager.scipy._namespace import is_plain
from eager.scipy._patterns import consulted, pattern_of
from eager.scipy._sparse import Sparse
from eager.transforms.calling.state import passed_on
from eager.transforms.control.regions import Region
from eager.transforms.forward import jvp
from eager.transforms.reverse import vjp
from eager.transforms.vectorizing import vmap


def _colours(pattern: Any) -> Any:
    """Greedily, for the columns of a CSC array. Each row keeps the colours that it has met as the bits of an int."""
    met, rows, found = [0] * pattern.shape[0], pattern.indices.tolist(), []
    for start, stop in zip(pattern.indptr[:-1].tolist(), pattern.indptr[1:].tolist(), strict=True):
        taken = 0
        for row in rows[start:stop]:
            taken |= met[row]
        free = ~taken & (taken + 1)
        for row in rows[start:stop]:
            met[row] |= free
        found.append(free.bit_length() - 1)
    return np.array(found, np.int64)


class _Colouring(NamedTuple):
    pattern: Any
    by_rows: bool
    seeds: Any  # a row for each colour
    places: Any  # of the pattern's entries, in the derivatives along those

    @staticmethod
    def of(pattern: Any) -> "_Colouring":
        by_columns, entries = pattern.tocsc(), pattern.tocoo()
        by_rows = 2 * np.diff(by_columns.indptr).max(initial=0) < np.diff(pattern.indptr).max(initial=0)
        colours = _colours(pattern.T if by_rows else by_columns)
        own, other = entries.coords[:: 1 if by_rows else -1]
        seeds = colours == np.arange(colours.max(initial=0) + 1)[:, None]
        return _Colouring(pattern, bool(by_rows), seeds, colours[own] * pattern.shape[int(by_rows)] + other)


def _entries(
    function: Callable[..., Array], by_rows: bool, seeds: Array, places: Array, x: Array, *others: Any
) -> Array:
    if by_rows:
        y, pull = vjp(lambda x: function(x, *others), x)
        found = vmap(lambda seed: pull(seed.reshape(y.shape).astype(y.dtype))[0])(seeds)
    else:

        def push(seed: Any) -> Array:
            return jvp(lambda x: function(x, *others), (x,), (seed.reshape(x.shape).astype(x.dtype),))[1]

        found = vmap(push, randomness="same")(seeds)
    return found.reshape(-1)[places]


def _colouring(pure: Pure, inputs: list[Array]) -> _Colouring:
    """That of the last call serves again, if the data that its pattern came from are the same."""
    block: Any = pure.block
    needed = pure.derived("consulted", lambda: consulted(block))
    data = [np.asarray(numbers(x)) if ~k in needed else None for k, x in enumerate(inputs)]
    last = pure.known.get("colouring")
    if last is None or not all(x is None or np.array_equal(x, y) for x, y in zip(data, last[0], strict=True)):
        values = [
            x if x is None else operand(x.item() if kind.weak else x)
            for x, kind in zip(data, block.inputs, strict=True)
        ]
        last = pure.known["colouring"] = data, _Colouring.of(apart(pattern_of, block, values, needed))
    return last[1]


def by_colouring(name: str, function: Callable[..., Any], sparsity: Any) -> Callable[..., Any]:
    known = None
    if sparsity is not None:
        (pattern := sparse.csr_array(numbers(sparsity), dtype=bool, copy=True)).sum_duplicates()
        known = _Colouring.of(pattern)

    def derived(x: Any, *args: Any, **kwargs: Any) -> Any:
        def flat(x: Array) -> Array:
            if not is_float((y := array(passed_on(function)(x, *args, **kwargs))).dtype):
                raise ValueError(f"{name}: the function must give real floats, not {y.dtype}")
            if known is not None and known.pattern.shape != (y.size, x.size):
                raise ValueError(f"{name}: sparsity has shape {known.pattern.shape} where {(y.size, x.size)} is needed")
            return y

        if not is_float((x := array(x)).dtype):
            raise TypeError(f"{name}: the argument must hold real floats, not {x.dtype}")
        pure, others = Callback(flat, (), constant(x)).record(Region) or (Pure(flat), [])
        if known is None and pure.block is None:
            flat(x.copy())  # if it fails here too, that is the error to show
            raise TypeError(f"{name}: the function cannot be recorded, so its pattern is unknown; pass sparsity=")
        colouring = known or _colouring(pure, [x, *others])
        entries = pure.compiled(
            ("entries", colouring.by_rows), lambda: lambda *given: _entries(pure, colouring.by_rows, *given)
        )
        found = Sparse(colouring.pattern, array(entries(colouring.seeds, colouring.places, x, *others)))
        return found.holding(found.data.numpy()) if is_plain(found.data) else found

    return derived
