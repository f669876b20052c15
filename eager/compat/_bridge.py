"""What the faces share: carrying tensors into and out of a face, and refusing the names that it lacks.

A face's conventions belong to its tensor class. Its functions *lower* their arguments to plain tensors, call
``eager``, and *lift* the results, so ``eager``'s own code never runs under another framework's rules.
"""

import dis
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from eager._core import cell
from eager._core.parameter import twin_of
from eager._core.tensor import Tensor
from eager._core.trees import tree_map

_Kind = TypeVar("_Kind", bound=Tensor)


def lower(tree: Any) -> Any:
    """``tree`` with each tensor as a plain view of itself, through which writes and gradients pass."""
    return tree_map(lambda leaf: cell.alias(leaf, Tensor) if _has_a_face(leaf) else leaf, tree)


def _has_a_face(leaf: Any) -> bool:
    return type(leaf) is not Tensor and isinstance(leaf, Tensor)


def lift(kind: type[_Kind], x: Tensor, *, fresh: bool) -> _Kind:
    """``x`` as a ``kind``. Unless it is a ``fresh`` result that no one else holds, writes reach ``x``."""
    if issubclass(type(x), kind):  # a face may say that every tensor is an instance
        return x  # type: ignore[return-value]
    if cell.is_scalar(x) or (fresh and cell.owner(x) is x):
        twin: _Kind = twin_of(x, x, kind)
        return twin
    return cell.alias(x, kind)


def lift_all(kind: type[Tensor], tree: Any, *, fresh: bool) -> Any:
    """``lift`` on each plain tensor in ``tree``."""
    return tree_map(lambda leaf: lift(kind, leaf, fresh=fresh) if type(leaf) is Tensor else leaf, tree)


def unsupported(what: str) -> NoReturn:
    """Refuse an argument or a setting that would change results."""
    raise NotImplementedError(f"eager does not provide {what}")


def lacking(path: str) -> Callable[[str], NoReturn]:
    """The ``__getattr__`` of the module that programs know as ``path``."""

    def refuse(name: str) -> NoReturn:
        # `from module import name` would replace an AttributeError with a message of its own.
        caller = sys._getframe(1)
        importing = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
        raise (ImportError if importing else AttributeError)(f"eager does not provide {path}.{name}")

    return refuse
