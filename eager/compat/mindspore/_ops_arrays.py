"""Operators that make, cast, reshape, join and cut tensors."""

import math
from itertools import accumulate
from typing import Any, Literal

import numpy as np

import eager
from eager import Tensor
from eager.compat._checks import axis_index, is_complex, is_float
from eager.compat._spellings import numpy
from eager.compat.mindspore._conventions import promoted
from eager.compat.mindspore._ops_arguments import (
    Count,
    Ints,
    Kind,
    Positive,
    Shape,
    Tensors,
    check_for,
    ranked,
    same_shape,
)
from eager.compat.mindspore._ops_math import unary
from eager.compat.mindspore._ops_table import Plain, op, row, rows
from eager.compat.mindspore._tensor import converted

rows(
    unary,
    {
        "Identity identity deepcopy GpuConvertToDynamicShape": lambda x: x,  # all shapes are alike here
        "Shape shape shape_": lambda x: tuple(x.shape),
        "TensorShape dyn_shape": lambda x: eager.array(x.shape, np.int64),
        "DynamicShape": lambda x: eager.array(x.shape, np.int32),
        "Rank rank": lambda x: x.ndim,
        "Size size +numel": lambda x: x.size,
        "DType dtype": lambda x: x.dtype,
        "+is_floating_point": lambda x: is_float(x.dtype),
        "+is_complex": lambda x: is_complex(x.dtype),
        "Flatten": lambda x: x.reshape(x.shape[0] if x.ndim else 1, math.prod(x.shape[1:])),
        "+ravel": lambda x: x.reshape(-1),
        "+t": lambda x: ranked("t", x, 0, 1, 2).T,
        "+adjoint": lambda x: eager.conj(x.mT),
        "+fliplr": lambda x: eager.flip(x, 1),
        "+flipud": lambda x: eager.flip(x, 0),
        "Diag +diag": lambda x: numpy.diag(x.reshape(-1)).reshape(*x.shape, *x.shape),
        "Trace trace": lambda x: numpy.trace(ranked("trace", x, 2)).astype(x.dtype),
    },
)
row("is_tensor", lambda obj: isinstance(obj, Tensor))
row("shape_mul", lambda shape: math.prod(shape))


@op("ConvertToDynamic")
def _convert_to_dynamic(x: Tensor, *, is_dynamic_rank: bool = False) -> Tensor:
    """Only a compiler could tell the result from ``x``."""
    return x


@op("DynamicBroadcastGradientArgs")
def _stretched_axes(s0: Shape, s1: Shape) -> tuple[Tensor, ...]:
    """For each of two shapes, the axes over which the gradient of their broadcast is summed."""
    rank = len(np.broadcast_shapes(s0, s1))
    padded = [(1,) * (rank - len(shape)) + shape for shape in (s0, s1)]
    return tuple(eager.array([i for i, n in enumerate(shape) if n == 1 and s0 != s1], np.int64) for shape in padded)


@op("DiagPart")
def _diag_part(x: Tensor) -> Any:
    half = x.shape[: x.ndim // 2]
    if not half or x.shape != (*half, *half):
        raise ValueError(f"DiagPart: shape {x.shape} does not have two equal halves")
    return numpy.diagonal(x.reshape(math.prod(half), math.prod(half))).reshape(half)


@op("Cast cast")
def _cast(x: Any, dtype: Kind) -> Tensor:
    return x.astype(dtype, copy=False) if isinstance(x, Tensor) else eager.array(x).astype(dtype)


@op("ScalarToTensor ScalarToArray scalar_to_tensor scalar_to_array")
def _scalar_to_tensor(x: Any, dtype: Kind = np.float32) -> Tensor:
    return _cast(x, dtype)


row("ScalarCast scalar_cast", lambda x, dtype: _cast(x, dtype).item())
row("TupleToArray tuple_to_array", lambda x: eager.array(x, np.int32 if isinstance(x[0], int) else np.float32))


@op("full FillV2")
def _full(shape: Shape, fill_value: Any, *, dtype: Kind | None = None) -> Tensor:
    value = fill_value if isinstance(fill_value, Tensor) else converted(fill_value, dtype)
    if value.size != 1:
        raise ValueError(f"a fill value must be one number, not of shape {value.shape}")
    return eager.full(shape, value.reshape(()), value.dtype if dtype is None else dtype)


@op("Fill fill")
def _fill(type: Kind, shape: Shape, value: Any) -> Tensor:
    return _full(shape, _cast(value, type))


@op("full_like Fills +fills")
def _full_like(x: Tensor, fill_value: Any, *, dtype: Kind | None = None) -> Tensor:
    return _fill(x.dtype if dtype is None else dtype, x.shape, fill_value)


def _constant(name: str, make: Plain, make_like: Plain) -> None:
    def shaped(shape: Shape, dtype: Kind | None = None) -> Any:
        return make(shape, np.float32 if dtype is None else dtype)

    def like(x: Tensor, dtype: Kind | None = None) -> Any:
        return make_like(x, dtype)

    def new(x: Tensor, shape: Shape, dtype: Kind | None = None) -> Any:
        return make(shape, x.dtype if dtype is None else dtype)

    row(f"{name.title()} {name}", shaped)
    row(f"{name.title()}Like {name}_like", like)
    row(f".new_{name}", new)


_constant("zeros", eager.zeros, eager.zeros_like)
_constant("ones", eager.ones, eager.ones_like)


@op("Eye eye")
def _eye(n: Count, m: Count | None = None, dtype: Kind | None = None) -> Tensor:
    return eager.eye(n, m, dtype=np.float32 if dtype is None else dtype)


@op("arange range")
def _arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Kind | None = None) -> Tensor:
    given = (0, start, step) if end is None else (start, end, step)
    numbers = [each.item() if isinstance(each, Tensor) else each for each in given]
    if numbers[2] == 0:
        raise ValueError("arange: step must not be 0")
    common = next(each.dtype for each in promoted(*given) if isinstance(each, Tensor))
    return eager.arange(numbers[0], numbers[1], numbers[2]).astype(common if dtype is None else dtype)


@op("Range")
def _range(start: Any, limit: Any, delta: Any, *, maxlen: Positive = 1000000) -> Tensor:
    found = _arange(start, limit, delta)
    if len(found) > maxlen or (not len(found) and start != limit):
        raise ValueError(f"Range: steps of {delta} do not lead from {start} to {limit} in at most {maxlen}")
    return found


@op("LinSpace linspace")
def _linspace(start: Any, end: Any, steps: Positive) -> Any:
    start, end, _ = (each if isinstance(each, Tensor) else converted(each) for each in promoted(start, end, 0.0))
    return numpy.linspace(start, end, steps, axis=-1).astype(start.dtype, copy=False)


@op("Meshgrid")
def _meshgrid(x: Tensors, *, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    return tuple(eager.meshgrid(*[ranked("Meshgrid", each, 1) for each in x], indexing=indexing))


@op("meshgrid")
def _meshgrid_function(*inputs: Any, indexing: Literal["xy", "ij"] = "xy") -> Any:
    if inputs and isinstance(inputs[0], (tuple, list)):  # the signature before 2.0
        inputs, indexing = tuple(inputs[0]), inputs[1] if len(inputs) > 1 else indexing
    return _meshgrid(check_for(Tensors)("meshgrid: inputs", inputs), indexing=indexing)


def _triangle_indices(plain: Plain, default: Any) -> Plain:
    def call(*, row: Count, col: Count, offset: int = 0, dtype: Kind = default) -> Tensor:
        return eager.array(np.stack(plain(row, offset, col)), dtype)

    return call


for _name, _plain in {"tril": np.tril_indices, "triu": np.triu_indices}.items():
    row(f"{_name.title()}Indices", _triangle_indices(_plain, np.int32))
    row(f"{_name}_indices", _triangle_indices(_plain, np.int64))


@op("Reshape reshape")
def _reshape(x: Tensor, shape: Ints) -> Tensor:
    return eager.reshape(x, shape)


@op("Transpose transpose permute")
def _transpose(x: Tensor, input_perm: Ints) -> Tensor:
    return eager.permute_dims(x, input_perm)


@op("ConjugateTranspose")
def _conjugate_transpose(x: Tensor, perm: Ints) -> Any:
    return eager.permute_dims(eager.conj(x) if is_complex(x.dtype) else x, perm)


@op(".resize")
def _resize(x: Tensor, *shape: Any) -> Tensor:
    """A new tensor of the first elements, and of zeros where they run out."""
    lengths = check_for(Shape)("resize: new_shape", shape[0] if len(shape) == 1 else shape or x.shape)
    size = math.prod(lengths)
    return eager.concat([x.reshape(-1)[:size], eager.zeros(max(size - x.size, 0), x.dtype)]).reshape(lengths)


row("IdentityN", lambda x: tuple(check_for(Tensor)("IdentityN: each of x", each) for each in x))
row("ErrorOnDynamicShapeInput", lambda x: x)
row(".permute", lambda x, *axes: eager.permute_dims(x, axes[0] if len(axes) == 1 and np.ndim(axes[0]) else axes))


@op("ExpandDims +expand_dims +unsqueeze")
def _expand_dims(x: Tensor, axis: int) -> Tensor:
    return eager.expand_dims(x, axis)


@op("Squeeze +squeeze")
def _squeeze(x: Tensor, *, axis: Ints | None = ()) -> Tensor:
    return eager.squeeze(x, axis or None)


@op("flatten")
def _flatten(x: Tensor, order: Literal["C", "F"] = "C", *, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    return x.reshape(-1) if x.ndim < 2 else eager.ops.flatten(x.T if order == "F" else x, start_dim, end_dim)


row("+swapaxes +swapdims", lambda x, axis0, axis1: eager.swapaxes(x, axis0, axis1))
row("+moveaxis +movedim", lambda x, source, destination: eager.moveaxis(x, source, destination))
row("diagonal", lambda x, offset=0, dim1=0, dim2=1: numpy.diagonal(x, offset, dim1, dim2))
row(".diagonal", lambda x, offset=0, axis1=0, axis2=1: numpy.diagonal(x, offset, axis1, axis2))
row("+diagflat", lambda x, offset=0: numpy.diagflat(x, offset))
row("+rot90", lambda x, k, axis: numpy.rot90(x, k, axis))
row(".view_as", lambda x, y: eager.reshape(x, y.shape))


@op(".trace")
def _trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Kind | None = None) -> Any:
    return numpy.trace(x, offset, axis1, axis2).astype(x.dtype if dtype is None else dtype)


@op("+diff")
def _diff(x: Tensor, n: Count = 1, axis: int = -1, prepend: Tensor | None = None, append: Tensor | None = None) -> Any:
    return eager.diff(x, n=n, axis=axis, prepend=prepend, append=append)


@op("BroadcastTo +broadcast_to +expand")
def _broadcast_to(x: Tensor, *, shape: Ints) -> Tensor:
    """A length of -1 keeps the input's."""
    new = len(shape) - x.ndim
    if new < 0 or -1 in shape[:new]:
        raise ValueError(f"BroadcastTo: cannot stretch shape {x.shape} to {shape}")
    return eager.broadcast_to(x, [x.shape[i - new] if n == -1 else n for i, n in enumerate(shape)])


@op("Expand DynamicBroadcastTo")
def _expand(x: Tensor, shape: Ints) -> Tensor:
    return _broadcast_to(x, shape=shape)


@op("Tile +tile")
def _tile(x: Tensor, multiples: Shape) -> Tensor:
    return eager.tile(x, multiples)


@op("+repeat_interleave .repeat")
def _repeat(x: Tensor, repeats: Shape, axis: int | None = None) -> Any:
    return numpy.repeat(x, repeats[0] if len(repeats) == 1 else list(repeats), axis)


@op("repeat_elements")
def _repeat_elements(x: Tensor, rep: Positive, axis: int = 0) -> Any:
    return _repeat(x, (rep,), axis)


@op("ReverseV2 +reverse +flip")
def _flip(x: Tensor, *, axis: Ints) -> Tensor:
    return eager.flip(x, axis)


@op("Roll")
def _roll(x: Tensor, *, shift: Ints, axis: Ints | None) -> Tensor:
    return eager.roll(x, shift, axis=axis)


@op("+roll")
def _roll_function(x: Tensor, shifts: Ints, axis: Ints | None = None) -> Tensor:
    return _roll(x, shift=shifts, axis=axis)


def _triangle(plain: Plain) -> Plain:
    def call(x: Tensor, *, diagonal: int = 0) -> Any:
        return plain(x, k=diagonal)

    return call


rows(_triangle, {"Tril +tril": eager.tril, "Triu +triu": eager.triu})


def _joining(plain: Plain) -> Plain:
    def call(x: Tensors, *, axis: int = 0) -> Any:
        return plain(x, axis)

    return call


@op("G.ConcatOffset")
def _concat_offset(x: Tensors, *, N: Positive = 2, axis: int = 0) -> Tensor:
    """Where each tensor starts in their concatenation."""
    if len(x) != N:
        raise ValueError(f"ConcatOffset: expected {N} tensors, not {len(x)}")
    axis, offsets = axis_index("ConcatOffset", axis, x[0].ndim), np.zeros((N, x[0].ndim), np.int64)
    offsets[1:, axis] = list(accumulate(each.shape[axis] for each in x[:-1]))
    return eager.array(offsets)


@op("ParallelConcat")
def _parallel_concat(x: Tensors) -> Tensor:
    same_shape("ParallelConcat", *x)
    return eager.concat(x)


rows(_joining, {"Concat concat cat": eager.concat, "Stack Pack stack": eager.stack})
rows(
    lambda plain: lambda x: plain(promoted(*x)),
    {"hstack": np.hstack, "vstack": np.vstack, "dstack": np.dstack, "column_stack": np.column_stack},
)
rows(
    lambda plain: lambda x: tuple(map(plain, x)) if isinstance(x, (tuple, list)) else plain(x),
    {"atleast_1d": np.atleast_1d, "atleast_2d": np.atleast_2d, "atleast_3d": np.atleast_3d},
)
rows(
    lambda plain: lambda x, indices_or_sections: tuple(plain(x, indices_or_sections)),
    {"+hsplit": np.hsplit, "+vsplit": np.vsplit, "+dsplit": np.dsplit},
)
row("+tensor_split", lambda x, indices_or_sections, axis=0: tuple(numpy.array_split(x, indices_or_sections, axis)))


@op("Unstack Unpack unstack +unbind")
def _unstack(x: Tensor, *, axis: int = 0, num: int | None = None) -> tuple[Tensor, ...]:
    parts = tuple(eager.unstack(x, axis=axis))
    if num not in (None, len(parts)):
        raise ValueError(f"Unstack: axis {axis} of shape {x.shape} does not have length {num}")
    return parts


def _length(x: Tensor, axis: int) -> int:
    return x.shape[axis_index("split", axis, x.ndim)]


@op("Split")
def _split_evenly(x: Tensor, *, axis: int = 0, output_num: Positive = 1) -> tuple[Tensor, ...]:
    if _length(x, axis) % output_num:
        raise ValueError(f"Split: axis {axis} of shape {x.shape} does not divide into {output_num}")
    return tuple(numpy.split(x, output_num, axis))


@op("+split")
def _split(x: Tensor, split_size_or_sections: Any = None, axis: int = 0, output_num: Positive | None = None) -> Any:
    sizes, length = split_size_or_sections, _length(x, axis)
    if sizes is None:  # the signature before 2.0
        return _split_evenly(x, axis=axis, output_num=output_num or 1)
    if output_num is not None:
        raise TypeError("split: give split_size_or_sections or output_num, not both")
    if type(sizes) is int and sizes > 0:
        return tuple(numpy.split(x, list(range(sizes, length, sizes)), axis))
    if not isinstance(sizes, (int, tuple, list)):
        raise TypeError(f"split: split_size_or_sections must be an integer or a sequence of them, not {sizes!r}")
    if isinstance(sizes, int) or sum(sizes) != length or min(sizes) < 0:
        raise ValueError(f"split: cannot cut a length of {length} into parts of {sizes}")
    return tuple(numpy.split(x, list(accumulate(sizes[:-1])), axis))


@op("SplitV")
def _split_v(x: Tensor, *, size_splits: Ints, split_dim: int, num_split: Positive) -> Any:
    if len(size_splits) != num_split:
        raise ValueError(f"SplitV: {size_splits} are not {num_split} sizes")
    rest = _length(x, split_dim) - sum(size_splits) - 1
    return _split(x, [rest if n == -1 else n for n in size_splits], split_dim)


@op("+chunk")
def _chunk(x: Tensor, chunks: Positive, axis: int = 0) -> Any:
    return _split(x, max(-(-_length(x, axis) // chunks), 1), axis)
