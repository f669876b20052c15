"""Operations that generated code leaves to their own kernels. A rehearsal tells which tasks those launch."""

from typing import Any

from eager._core.native import address_in
from eager._core.path import make_path
from eager._core.replay import Rehearsal, buffer_of, place_in_buffer
from eager._core.value import Value, spec
from eager._kernels.fused import blank, place_of
from eager.codegen.arrays import Array, Stored
from eager.codegen.building import Builder
from eager.codegen.nests import Buffer, Run
from eager.codegen.scalars import ZERO, Affine


def _placeholder(array: Stored, kind: Value) -> Value:
    if not kind.ndim or not kind.size:
        return blank(kind, [])
    size, (low, high) = array.dtype.itemsize, array.reach()
    axes = tuple(
        (n, 0 if step and n > 1 else -1, step // size * (n > 1))
        for n, step in zip(array.shape, array.strides, strict=True)
    )
    memory = blank(spec(((high - low) // size,), array.dtype), [])
    return place_of(memory, make_path(memory.shape, False, (-low // size,), axes))  # type: ignore[return-value]


def run_kernel(
    builder: Builder,
    primitive: Any,
    params: Any,
    operands: list[Array | Value],
    kinds: list[Value],
    fallible: Any = False,
    donate: bool = False,
) -> list[Stored]:
    """The results. An operand that is a Value is a constant. ``fallible`` may be the user's line."""
    arrays = [x if isinstance(x, Value) else builder.stored(x) for x in operands]
    with Rehearsal() as rehearsal:
        given = [x if isinstance(x, Value) else _placeholder(x, kind) for x, kind in zip(arrays, kinds, strict=True)]
        places = {
            buffer_of(value): (x.buffer, x.offset - place_in_buffer(value))
            for x, value in zip(arrays, given, strict=True)
            if isinstance(x, Stored)
        }
        found = primitive(*given, params=params, donate=donate)
    builder.kept += [rehearsal.keep, rehearsal.launches, primitive, found]

    def place(number: int, offset: int) -> tuple[Buffer, Affine]:
        if not number:
            return builder.absolute(offset, None), ZERO
        buffer, start = places.setdefault(number, (Buffer(rehearsal.sizes[number]), ZERO))
        return buffer, start + offset

    lent = {x.buffer for x in arrays if isinstance(x, Stored) and x.is_lent and not donate}
    line = builder.word(id(fallible), keeping=fallible) if isinstance(fallible, str) else None
    for task, config, own, work in rehearsal.launches:
        word = builder.word(task, address_in(config))
        builder.body.append(Run(word, [place(*each) for each in own], work, bool(fallible), line))
    results = []
    for x in found if type(found) is tuple else [found]:
        buffer, offset = place(buffer_of(x), place_in_buffer(x))
        strides = tuple(step * x.dtype.itemsize for step in x.steps)
        results.append(Stored(x.shape, x.dtype, buffer, offset, strides, is_lent=buffer in lent))
    return results
