"""``paddle.grad``, ``jit.to_static``, and Paddle's files."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Any

import eager
from eager.compat._checks import check_inputs
from eager.compat._tables import ANY, also
from eager.compat.paddle import _context
from eager.compat.paddle._layer import Layer
from eager.compat.paddle._tensor import ending, holder_of, lifted
from eager.extend import leaves, map_leaves


@also(only_inputs=True, no_grad_vars=None)
def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
) -> list[Any]:
    """The gradient of the outputs' sum by each input. No ``grad`` changes."""
    ends, starts = leaves(outputs), leaves(inputs)
    if not all(isinstance(each, eager.Tensor) for each in (*ends, *starts)):
        raise TypeError("grad: outputs and inputs must be Tensors, or lists of them")
    seeds = grad_outputs if isinstance(grad_outputs, (list, tuple)) else [grad_outputs] * len(ends)
    plain, seeds = zip(*[ending(*pair) for pair in zip(ends, seeds, strict=True)], strict=True)
    wanted = [None if getattr(each, "stop_gradient", False) else holder_of(each) for each in starts]
    found: list[Any] = eager.gradients(plain, wanted, seeds, retain_graph=bool(retain_graph), create_graph=create_graph)
    if not allow_unused and (unused := [i for i, each in enumerate(found) if each is None]):
        raise ValueError(f"grad: the outputs do not depend on input {unused[0]}; pass allow_unused=True to get None")
    with eager.enable_grad():
        return list(lifted(found))


@dataclass
class InputSpec:
    """The shape, in which None or -1 stands for any length, and the dtype of an input."""

    shape: Any
    dtype: Any = "float32"
    name: str | None = None
    stop_gradient: bool = False

    def __post_init__(self) -> None:
        self.shape, self.dtype = tuple(-1 if n is None else n for n in self.shape), _context.dtype_of(self.dtype)


@dataclass
class _Static:
    declared: Any

    def __call__(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if self.declared is not None:
            given = args[bool(args) and isinstance(args[0], Layer) :][: len(self.declared)]
            check_inputs("input_spec", self.declared[: len(given)], given)
        with eager.fuse():
            return function(*args, **kwargs)


@also(build_strategy=ANY, backend=ANY, full_graph=ANY)  # ways to compile the same function
def to_static(function: Any = None, input_spec: Any = None) -> Any:
    """A function or a Layer whose operations are fused. Its Python runs on every call, so it may branch and loop."""
    if function is None:
        return partial(to_static, input_spec=input_spec)
    if not callable(function):
        raise TypeError(f"to_static: expected a function or a Layer, not {type(function).__name__}")
    static = _Static(input_spec)
    if isinstance(function, Layer):
        function._static = static
        return function
    return wraps(function, updated=())(lambda *args, **kwargs: static(function, args, kwargs))


@also(protocol=ANY, use_binary_format=False)  # every release of Paddle reads the protocol that is written
def save(obj: Any, path: Any) -> None:
    """Write a ``state_dict``, or any tensors and plain values in plain containers. Missing folders are made."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    eager.save(path, obj, format="paddle")


@also(keep_name_table=False)
def load(path: Any, *, return_numpy: bool = False) -> Any:
    """What ``save`` wrote. A file that holds any other object is refused, and no code from it runs."""
    if not Path(path).exists():
        raise ValueError(f"load: there is no file {str(path)!r}")
    found = eager.load(path, device=_context.settings.device, format="paddle")
    return (
        map_leaves(lambda x: x.numpy() if isinstance(x, eager.Tensor) else x, found) if return_numpy else lifted(found)
    )
