"""Making tensors, in the default dtype unless another is named."""

import inspect
import math
from functools import partial
from typing import Any

import numpy as np

import eager
from eager import random
from eager.compat._bridge import unsupported
from eager.compat._checks import is_float
from eager.compat._tables import by_name
from eager.compat.paddle import _context
from eager.compat.paddle._calls import Function, call, marked, operation, write
from eager.compat.paddle._context import dtype_of
from eager.compat.paddle._graph import Value
from eager.compat.paddle._promotion import constant, integer, integers, promoted, tensor
from eager.extend import in_transform


def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Any:
    """A copy of ``data``. Python's floats take the default dtype, and arrays keep theirs."""
    args = (data, dtype, _context.device_of(place))
    with _context.set_grad_enabled(
        _context.thread.grad_enabled and in_transform()
    ):  # an enclosing `eager.grad` goes on
        found = call("to_tensor", _copied, args, {}, records=_context.settings.static)
    if isinstance(found, Value) or not stop_gradient:
        found.stop_gradient = stop_gradient
    return found


def _copied(data: Any, dtype: Any = None, device: Any = None) -> Any:
    return tensor(data, dtype, device).copy()


def assign(x: Any, output: Any = None) -> Any:
    """A copy of ``x``, or ``output`` holding it."""
    found = call("assign", _copied, (x,), {}, records=_context.settings.static)
    return found if output is None else write(output, found)


def seed(seed: int) -> None:
    """Restart ``eager``'s default generator."""
    random.seed(seed)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    if dtype is None and isinstance(fill_value, (bool, complex)):
        dtype = tensor(fill_value).dtype
    value = fill_value.reshape(()) if isinstance(fill_value, eager.Tensor) else fill_value
    return eager.full(integers(shape), constant(value), dtype_of(dtype))


def _bounds(start: Any, end: Any, step: Any, dtype: Any) -> tuple[Any, ...]:
    given = (0, start, step) if end is None else (start, end, step)
    start, end, step = bounds = [each.item() if hasattr(each, "item") else each for each in given]
    if step == 0:
        raise ValueError("arange: step must not be 0")
    whole = dtype is None and all(isinstance(each, int) for each in bounds)
    return start, end, step, np.int64 if whole else dtype_of(dtype)


def _arange_outline(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, end, step, dtype = _bounds(start, end, step, dtype)
    return eager.empty(max(math.ceil((end - start) / step), 0), dtype)


@marked(outline=_arange_outline)
def arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    return eager.arange(*_bounds(start, end, step, dtype))


@marked(outline=lambda start, stop, num, dtype=None: eager.empty(integer(num), dtype_of(dtype)))
def linspace(start: Any, stop: Any, num: Any, dtype: Any = None) -> Any:
    start, stop = (each.reshape(()) if isinstance(each, eager.Tensor) else each for each in (start, stop))
    return eager.linspace(start, stop, integer(num)).astype(dtype_of(dtype))


def eye(num_rows: Any, num_columns: Any = None, dtype: Any = None) -> Any:
    return eager.eye(integer(num_rows), None if num_columns is None else integer(num_columns), dtype=dtype_of(dtype))


def _drawn(draw: Any, shape: Any, dtype: Any, scale: Any = None, offset: Any = None) -> Any:
    kind = dtype_of(dtype)
    if not is_float(kind):
        raise TypeError(f"random numbers of this distribution need a floating dtype, not {kind}")
    found = draw(integers(shape), np.float64 if kind == np.float64 else np.float32)
    return (found if scale is None else found * scale + offset).astype(kind, copy=False)


def rand(shape: Any, dtype: Any = None) -> Any:
    return _drawn(random.random, shape, dtype)


def randn(shape: Any, dtype: Any = None) -> Any:
    return _drawn(random.standard_normal, shape, dtype)


def uniform(shape: Any, dtype: Any = None, min: Any = 0.0, max: Any = 1.0, seed: int = 0) -> Any:
    if not isinstance(max - min, eager.Tensor) and min > max:
        raise ValueError(f"uniform: min, {min}, must not be above max, {max}")
    return _drawn(random.default_rng(seed).random if seed else random.random, shape, dtype, max - min, min)


def gaussian(shape: Any, mean: Any = 0.0, std: Any = 1.0, dtype: Any = None) -> Any:
    if not isinstance(std, eager.Tensor) and std < 0:
        raise ValueError(f"normal: std must not be negative, unlike {std}")
    return _drawn(random.standard_normal, shape, dtype, std, mean)


def normal(mean: Any = 0.0, std: Any = 1.0, shape: Any = None) -> Any:
    tensors = [each for each in promoted(mean, std) if isinstance(each, eager.Tensor)]
    if not any(isinstance(each, eager.Tensor) for each in (mean, std)):
        return gaussian(() if shape is None else shape, mean, std)
    own = np.broadcast_shapes(*[each.shape for each in tensors])
    if shape is not None and integers(shape) != own:
        raise ValueError(f"normal: mean and std have shape {list(own)}, not {shape}")
    return gaussian(own, mean, std, tensors[0].dtype)


def randint(low: int = 0, high: int | None = None, shape: Any = (1,), dtype: Any = None) -> Any:
    return random.integers(low, high, integers(shape), np.int64 if dtype is None else dtype_of(dtype))


def randperm(n: int, dtype: Any = "int64") -> Any:
    if n < 0:
        raise ValueError(f"randperm: n must not be negative, unlike {n}")
    return random.permutation(n).astype(dtype_of(dtype))


def bernoulli(x: Any) -> Any:
    return (rand_like(x) < x).astype(x.dtype)


def _filled(make: Any) -> Function:
    return lambda shape, dtype=None: make(integers(shape), dtype_of(dtype))


def _like(make: Any) -> Function:
    return lambda x, dtype=None: make(tensor(x), dtype=None if dtype is None else dtype_of(dtype))


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Any:
    return eager.full_like(tensor(x), constant(fill_value), dtype=None if dtype is None else dtype_of(dtype))


def _drawn_like(draw: Function, x: Any, dtype: Any) -> Any:
    x = tensor(x)
    make = partial(draw, x.shape, x.dtype if dtype is None else dtype)
    with eager.default_device(x.device):
        if not x.is_dist():
            return make()
        whole = [eager.distributed.Replicate() if each.is_partial() else each for each in x.placements]
        return eager.distributed.dtensor_from_fn(make, x.process_mesh, whole)


def rand_like(x: Any, dtype: Any = None) -> Any:
    return _drawn_like(rand, x, dtype)


def randn_like(x: Any, dtype: Any = None) -> Any:
    return _drawn_like(randn, x, dtype)


def randint_like(x: Any, low: int = 0, high: int | None = None, dtype: Any = None) -> Any:
    return _drawn_like(lambda shape, kind: randint(low, high, shape).astype(dtype_of(kind)), x, dtype)


def _creator(name: str, function: Function) -> Function:
    inner = operation(name, marked(stops_gradient=True)(function))
    takes_lengths = name in ("ones", "zeros", "empty", "rand", "randn")

    def create(*args: Any, device: Any = None, requires_grad: bool = False, **kwargs: Any) -> Any:
        if kwargs.pop("pin_memory", False):
            unsupported(f"paddle.{name} with pin_memory=True")
        if takes_lengths and len(args) > 1 and all(isinstance(each, int) for each in args):
            args = (list(args),)
        found = inner(*args, **kwargs) if device is None else inner(*args, **kwargs).to(device)
        if requires_grad:
            found.stop_gradient = False
        return found

    create.__name__, create.__qualname__, create.__doc__ = name, name, inner.__doc__
    vars(create)["__signature__"] = inspect.signature(function)
    return create


_CREATORS = {
    **{name: _filled(getattr(eager, name)) for name in ("ones", "zeros", "empty")},
    **{f"{name}_like": _like(getattr(eager, f"{name}_like")) for name in ("ones", "zeros", "empty")},
    **by_name(full, full_like, arange, linspace, eye, rand, randn, uniform, normal, randint, randperm, bernoulli),
    **by_name(rand_like, randn_like, randint_like),
    "standard_normal": randn,
}
NAMES = {**{name: _creator(name, each) for name, each in _CREATORS.items()}, **by_name(to_tensor, assign, seed)}
