"""The methods and operators of Tensor and of static mode's Value: mostly the function of the same name."""

import operator
import warnings
from typing import Any

import eager
from eager.compat._checks import is_complex, is_float, is_integer
from eager.compat.paddle import _context, _creation, _math, _shapes
from eager.compat.paddle._calls import Function, call, marked, operation, write
from eager.compat.paddle._graph import Value
from eager.compat.paddle._promotion import constant
from eager.compat.paddle._tensor import Tensor, put
from eager.extend import copy_as, in_transform

_TABLE = {**_math.FUNCTIONS, **_shapes.FUNCTIONS, "astype": _shapes.cast, "detach": _shapes.detach}
# A call with one of these is spelled as on an ndarray, as `eager` and NumPy spell theirs, and means the same.
_NUMPYS_KEYWORDS = frozenset({"keepdims", "ddof", "copy", "order", "kind", "initial", "where", "a_min", "a_max"})
_TAKE_LENGTHS = ("reshape", "transpose", "expand", "tile", "permute", "repeat", "view")
_IN_PLACE = "add subtract multiply divide pow remainder scale clip exp sqrt rsqrt reciprocal tanh abs floor ceil round"
_OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
_COMPARISONS["ge"] = "greater_equal"


def _run(name: str, function: Function, *args: Any, **kwargs: Any) -> Any:
    return call(name, function, args, kwargs, records=False)


def _eagers(name: str) -> Function:
    """The method of a plain tensor, with Paddle's tensors for its results."""

    def plain(x: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(x, name)(*args, **kwargs)

    return lambda self, *args, **kwargs: _run(name, plain, self, *args, **kwargs)


def _method(name: str) -> Function:
    paddles, eagers = operation(name, _TABLE[name], method=True), _eagers(name)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        swaps = name == "transpose" and len(args) == 2
        if name in _TAKE_LENGTHS and len(args) > 1 and not swaps and not isinstance(args[0], (list, tuple)):
            args = (args,)
        reverses = name == "transpose" and not kwargs and (not args or args[0] is None)
        first = args[0] if args else kwargs.get("axis")
        no_axes = isinstance(first, tuple) and not first  # all of them in Paddle, but none in NumPy
        if (reverses or no_axes or not _NUMPYS_KEYWORDS.isdisjoint(kwargs)) and hasattr(eager.Tensor, name):
            return eagers(self, *args, **kwargs)
        return paddles(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, paddles.__doc__
    return method


def _is_operand(other: Any) -> bool:
    refuses = getattr(type(other), "__array_ufunc__", True) is None
    return isinstance(other, Value) or not (refuses or other is None or isinstance(other, (str, bytes, dict)))


def _operator(name: str, *, reflected: bool = False) -> Function:
    function = _TABLE[name]

    def method(self: Any, other: Any) -> Any:
        if not _is_operand(other):
            return NotImplemented
        return _run(name, function, other, self) if reflected else _run(name, function, self, other)

    return method


def _augmented(name: str) -> Function:
    plain = _operator(name)

    def method(self: Any, other: Any) -> Any:
        found = plain(self, other)
        if not isinstance(self, eager.Parameter) or found is NotImplemented:
            return found
        if _context.thread.grad_enabled and not in_transform() and not getattr(other, "stop_gradient", True):
            warnings.warn(
                f"this writes the parameter {self.name!r}, and no gradient flows through that. To compute with it, "
                f"spell `w += x` as `w = w + x`; to update it, use paddle.no_grad()",
                stacklevel=2,
            )
        return write(self, found)

    return method


def _in_place(name: str) -> Function:
    method = _method(name)
    return lambda self, *args, **kwargs: write(self, method(self, *args, **kwargs))


def _with_item(x: Any, key: Any, value: Any) -> Any:
    changed = eager.array(x)
    changed[key] = value
    return changed


def _setitem(self: Any, key: Any, value: Any) -> None:
    if isinstance(self, Value) or isinstance(value, Value):
        write(self, _run("item assignment", _with_item, self, key, value))
    else:
        put(self, key, value)


def _fill(self: Any, value: Any) -> Any:
    return write(self, _run("fill_", _creation.full_like, self, value))


@marked(stops_gradient=True)
def _copied(x: Any) -> Any:
    return constant(x)


def _redrawn(draw: Function, self: Any, **options: Any) -> Any:
    return write(self, _run(draw.__name__, lambda x: draw(x.shape, dtype=x.dtype, **options).to_device(x.device), self))


def _to(self: Any, *args: Any, device: Any = None, dtype: Any = None) -> Any:
    """The tensor on a device or in a dtype, or in those of another tensor."""
    for each in args:
        if isinstance(each, eager.Tensor):
            device, dtype = each.device, each.dtype
        elif isinstance(each, _context.Place) or str(each).startswith(("cpu", "gpu", "cuda", "opencl")):
            device = each
        else:
            dtype = each
    found = self if dtype is None or _context.dtype_of(dtype) == self.dtype else self.astype(dtype)
    if device is None:
        return found
    moved = _run("to", eager.Tensor.to_device, found, _context.device_of(device))
    if isinstance(found, Value):
        return moved
    if moved.device == found.device:
        return found
    return copy_as(moved, type(found), found) if isinstance(found, eager.Parameter) else moved


def _property(name: str) -> property:
    own = getattr(eager.Tensor, name)
    return property(lambda self: _run(name, operator.attrgetter(name), self), own.__set__, doc=own.__doc__)


_SHARED: dict[str, Any] = {
    **{name: _method(name) for name in _TABLE},
    **{f"{name}_": _in_place(name) for name in _IN_PLACE.split()},
    **{f"__{sign}__": _operator(name) for sign, name in (_OPERATORS | _COMPARISONS).items()},
    **{f"__r{sign}__": _operator(name, reflected=True) for sign, name in _OPERATORS.items()},
    **{f"__i{sign}__": _augmented(name) for sign, name in _OPERATORS.items()},
    **{f"__{sign}__": _eagers(f"__{sign}__") for sign in ("neg", "pos", "abs", "invert", "divmod", "rdivmod")},
    **{name: _eagers(name) for name in "copy ravel swapaxes choose compress conjugate to_device".split()},
    **{name: _property(name) for name in ("T", "mT", "real", "imag")},
    "__getitem__": lambda self, key: _run("indexing", operator.getitem, self, key),
    "__setitem__": _setitem,
    "__hash__": object.__hash__,
    "fill_": _fill,
    "zero_": lambda self: _fill(self, 0),
    "copy_": lambda self, other: write(self, _run("copy_", _copied, other.astype(self.dtype))),
    "uniform_": lambda self, min=0.0, max=1.0: _redrawn(_creation.uniform, self, min=min, max=max),
    "normal_": lambda self, mean=0.0, std=1.0: _redrawn(_creation.gaussian, self, mean=mean, std=std),
    "to": _to,
    "cpu": lambda self: _to(self, device="cpu"),
    "cuda": lambda self, device_id=0: _to(self, device=f"gpu:{device_id}"),
    "contiguous": lambda self: self,
    "dim": lambda self: self.ndim,
    "ndimension": lambda self: self.ndim,
    "element_size": lambda self: self.dtype.itemsize,
    "is_floating_point": lambda self: is_float(self.dtype),
    "is_integer": lambda self: is_integer(self.dtype),
    "is_complex": lambda self: is_complex(self.dtype),
}

for _name, _attribute in _SHARED.items():
    setattr(Tensor, _name, _attribute)
    setattr(Value, _name, _attribute)

PREDICATES = {name: _SHARED[name] for name in ("is_floating_point", "is_integer", "is_complex")}
