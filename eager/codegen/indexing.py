"""Paths, integer indices and range checks. A check that fails runs the kernel, which raises what it would have."""

from dataclasses import replace
from typing import Any

import numpy as np

from eager._core.dtypes import is_float
from eager._core.path import Path
from eager._core.value import Value, spec
from eager._kernels.numbers import within
from eager._kernels.slices import window_start
from eager.codegen import reductions
from eager.codegen import scalars as s
from eager.codegen.arrays import Array, Index, Lazy, Span, Stored, is_trivial, scratch, shifted, uniform, value_of
from eager.codegen.building import Builder
from eager.codegen.scalars import BOOL, INT, ZERO, Affine, Scalar
from eager.codegen.tasks import run_kernel
from eager.primitives.reductions import any_true

_CHEAP_INDEX = 12  # operations, which are made for its check and again for its use
_UNSIGNED = np.dtype(np.uint64)


def is_addressable(array: Array, path: Path) -> bool:
    """Whether ``located`` needs no copy."""
    if not path.flat or value_of(array) is not None:
        return True
    if not isinstance(array, Stored):
        return False
    return Stored(path.source_shape, array.dtype, array.buffer, ZERO, array.strides[-path.rank :]).unit() is not None


def located(builder: Builder, array: Array, path: Path) -> Any:
    """The view. Any axes before the path's stay in front."""
    source, flat, start, axes = path.parts()
    lead = len(array.shape) - len(source)
    if flat and (value := value_of(array)) is not None:
        return uniform(value, (*array.shape[:lead], *path.shape), array.dtype)
    if flat:
        own: Any = array if is_addressable(array, path) else builder.copied(array)
        unit: Any = Stored(source, own.dtype, own.buffer, ZERO, own.strides[lead:]).unit()
        array = replace(own, shape=(*own.shape[:lead], 0), strides=(*own.strides[:lead], unit))
        start = start or (0,)
    moves = [(n, k, 1) for k, n in enumerate(array.shape[:lead])]
    moves += [(n, axis + lead if axis >= 0 else -1, step) for n, axis, step in axes]
    return builder.view(array, [ZERO] * lead + list(map(Affine, start)), moves)


def _is_outside(x: Scalar, low: int, high: int) -> Scalar:
    sign = "<" if is_float(x.dtype) else "<="
    ends = s.compare(sign, s.constant(low, x.dtype), x), s.compare(sign, x, s.constant(high, x.dtype))
    return s.negation(s.bitwise("and", *ends))


def _span_to_check(array: Array, low: int, high: int) -> Span | None:
    if not isinstance(array, Lazy) or array.span is None or (fill := value_of(array.outside)) is None:
        return None
    return array.span if _is_outside(fill, low, high).value is False else None


def check_range(builder: Builder, array: Array, params: tuple[Any, ...], line: Any) -> None:
    low, high, _ = params
    if not array.size or _is_outside(builder.sample(array), low, high).value is False:
        return
    if (x := value_of(array)) is not None:
        failed = _is_outside(x, low, high)
    elif (span := _span_to_check(array, low, high)) is None:
        flags = Lazy(
            array.shape,
            BOOL,
            lambda at: _is_outside(builder.element(array, at), low, high),
            array.reads,
            array.cost,
            array.calls,
        )
        failed = builder.only(reductions.reduced(builder, any_true, flags, 2 ** len(array.shape) - 1, spec((), BOOL)))
    else:
        builder.store(found := scratch((), BOOL), (), s.FALSE)
        starts, stops = builder.limits(array.shape, span)

        def note(index: Index) -> None:
            with builder.computing():
                is_outside = _is_outside(builder.element(array, shifted(index, starts)), low, high)
            builder.store(found, (), s.bitwise("or", builder.load(found), is_outside))

        builder.in_order(stops, note)
        failed = builder.load(found)
    with builder.where(failed, fails=True):
        run_kernel(builder, within, params, [array], [spec(array.shape, array.dtype)], line or True)


def _from_start(x: Scalar, length: int) -> Scalar:
    return s.select(s.compare("<", x, s.constant(0, INT)), (s.of(x) + length).scalar(), x)


def _wrapped(x: Scalar, length: int) -> Scalar:
    """An index that has been checked, counted from the start."""
    if x.low >= 0 and x.high < length:
        return x
    own = _from_start(x, length)
    return Scalar("same", INT, own, span=(0, min(length - 1, x.high) if x.low >= 0 else length - 1))


def _checked(builder: Builder, index: Array, length: int, line: Any) -> Array:
    params = (-length, length - 1, True)
    if (x := value_of(index)) is not None:
        if (key := (s.of(x), length)) not in builder.checked:
            check_range(builder, uniform(x, (), INT), params, line)
            builder.checked[key] = builder.fixed(_wrapped(x, length))
        return uniform(builder.checked[key], index.shape, INT)
    if _is_outside(builder.sample(index), *params[:2]).value is not False:
        is_cheap = index.cost <= _CHEAP_INDEX and not index.calls
        index = index if is_cheap else builder.copied(index)
        check_range(builder, index, params, line)

    def at(position: Index) -> Scalar:
        x = builder.element(index, position)
        if not index.reads or (x.low >= -length and x.high < length):
            return _wrapped(x, length)
        # Another thread may have changed it since the check.
        x = _from_start(x, length)
        return Scalar(
            "cast", INT, s.smaller(s.converted(x, _UNSIGNED), s.constant(length - 1, _UNSIGNED)), span=(0, length - 1)
        )

    return Lazy(index.shape, INT, at, index.reads, index.cost + 1, index.calls)


class Selection:
    """The elements that indices name. Its axes are the leading ones, the indices' and the rest of the path's."""

    def __init__(self, builder: Builder, params: Any, indices: list[Array], shape: tuple[int, ...], line: Any) -> None:
        self.builder, self.path, self.shape = builder, params[0], shape
        self.rest = self.path.ndim - len(indices)
        self.lead = len(shape) - self.rest - params[1]
        self.indices = [_checked(builder, x, n, line) for x, n in zip(indices, self.path.shape, strict=False)]
        self.is_view = all(value_of(each) is not None for each in self.indices)

    def view(self, base: Array) -> Any:
        """If each index is one number."""
        whole, count = located(self.builder, base, self.path), len(self.indices)
        own = len(whole.shape) - self.path.ndim
        starts = [ZERO] * own + [s.of(value_of(x)) for x in self.indices] + [ZERO] * self.rest
        axes = [(n, -1, 0) for n in self.shape]
        for k in range(own):
            axes[self.lead - own + k] = (self.shape[self.lead - own + k], k if whole.shape[k] > 1 else -1, 1)
        for k in range(1, self.rest + 1):
            axes[-k] = (self.shape[-k], own + count + self.rest - k, 1)
        return self.builder.view(whole, starts, axes)

    def index_in(self, whole: Array, index: Index) -> Index:
        """Where an element lies in the view that the path gives."""
        first, own = index[: len(index) - self.rest], len(whole.shape) - self.path.ndim
        leading = [ZERO if n == 1 else x for x, n in zip(index[self.lead - own : self.lead], whole.shape, strict=False)]
        return (*leading, *(s.of(self.builder.element(x, first)) for x in self.indices), *index[len(first) :])

    def read(self, base: Array) -> Array:
        if self.is_view:
            return self.view(base)  # type: ignore[no-any-return]
        builder = self.builder
        whole = located(builder, base if is_trivial(base) else builder.stored(base), self.path)
        reads = (*whole.reads, *(x for each in self.indices for x in each.reads))
        cost, calls = 2 + sum(each.cost for each in self.indices), any(each.calls for each in self.indices)
        return Lazy(
            self.shape, base.dtype, lambda at: builder.element(whole, self.index_in(whole, at)), reads, cost, calls
        )


def start_of_window(builder: Builder, bounds: list[Array], kinds: list[Value], params: Any, line: Any) -> Array:
    """The usual case is computed here, and the kernel has any other."""
    (size, step, length), (start, stop) = params, map(value_of, bounds)
    is_usual = s.compare("==", s.arithmetic("subtract", stop, start), s.constant(length, INT))
    is_usual = s.bitwise("and", is_usual, s.negation(_is_outside(start, 0, size - length)))
    if step != 1 or not length:
        is_usual = s.FALSE
    if is_usual.value:
        return uniform(start, (), INT)
    builder.store(found := scratch((), INT), (), start)
    with builder.where(s.negation(is_usual)):
        builder.write(found, run_kernel(builder, window_start, params, list(bounds), kinds, line)[0])
    found.limits = (0, max(size - 1 - (length - 1) * abs(step), 0)) if length else (0, 0)
    return uniform(builder.load(found), (), INT)
