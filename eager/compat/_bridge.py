"""What the faces share: taking tensors out of a face, and refusing the names that it lacks.

A face's conventions belong to its tensor class. Its functions *lower* their arguments to plain tensors, call
``eager``, and *lift* the results, so ``eager``'s own code never runs under another framework's rules.
"""

import dis
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from eager import Tensor
from eager.extend import map_leaves, view_as


def lower(tree: Any) -> Any:
    """``tree`` with each tensor as a plain view of itself, through which writes and gradients pass."""
    return map_leaves(lambda leaf: view_as(leaf, Tensor) if _has_a_face(leaf) else leaf, tree)


def _has_a_face(leaf: Any) -> bool:
    return type(leaf) is not Tensor and isinstance(leaf, Tensor)


def numpy_call(lift: Callable[[Any], Any], x: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """A face's ``__array_function__``."""
    found = lower(x).__array_function__(function, types, lower(args), lower(kwargs))
    return lift(found) if kwargs.get("out") is None or found is NotImplemented else kwargs["out"]


def on_host(x: Any) -> NDArray[Any]:
    """An ndarray of its own with the elements of a tensor, an array or a list."""
    return x.numpy() if isinstance(x, Tensor) else np.array(x)


def dotted(*parts: str) -> str:
    return ".".join(filter(None, parts))


def unsupported(what: str) -> NoReturn:
    """Refuse an argument or a setting that would change results."""
    raise NotImplementedError(f"eager does not provide {what}")


def refuse_target(target: str, cpu: str, opencl: str) -> NoReturn:
    unsupported(f"the {target} target. Run on the CPU with {cpu}, or on any vendor's GPU through OpenCL with {opencl}")


def lacking(path: str) -> Callable[[str], NoReturn]:
    """The ``__getattr__`` of the module that programs know as ``path``."""

    def refuse(name: str) -> NoReturn:
        # `from module import name` would replace an AttributeError with a message of its own.
        caller = sys._getframe(1)
        importing = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
        raise (ImportError if importing else AttributeError)(f"eager does not provide {path}.{name}")

    return refuse
