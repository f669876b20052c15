"""Calling user code: its tensors become the face's, and in graph mode its operations are recorded and planned."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from typing import Any

import eager
from eager.compat._checks import check_inputs
from eager.compat.mindspore import _context
from eager.compat.mindspore._conventions import lifted_like, snapshot
from eager.extend import in_graph, leaves, map_leaves


def as_face(tree: Any) -> Any:
    """``tree`` with a face tensor for each plain one. A list or a dict that has none stays the same object."""
    if isinstance(tree, (tuple, list, dict)) and any(type(leaf) is eager.Tensor for leaf in leaves(tree)):
        if type(tree) is tuple:
            return tuple(map(as_face, tree))
        return map_leaves(as_face, tree)
    return lifted_like(None, tree)


def in_graph_mode() -> bool:
    return bool(_context.settings["mode"] == _context.GRAPH_MODE)


def region(graph: bool) -> AbstractContextManager[Any]:
    return eager.fuse(merge=_context.settings["enable_graph_kernel"]) if graph else nullcontext()


def run(f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], graph: bool) -> Any:
    """Call ``f``. As a ``graph`` that no other encloses, it returns snapshots, even of Parameters."""
    args, kwargs = as_face(args), as_face(kwargs)
    if not graph or in_graph():
        return as_face(f(*args, **kwargs))
    with region(graph):
        return map_leaves(lambda leaf: snapshot(leaf) if isinstance(leaf, eager.Tensor) else leaf, f(*args, **kwargs))


class JitConfig:
    """Options of MindSpore's compiler. None of them changes a result."""

    def __init__(self, jit_level: str = "O1", exc_mode: str = "auto", jit_syntax_level: str = "") -> None:
        if jit_level not in ("", "O0", "O1", "O2", "O3") or exc_mode not in ("auto", "sink", "no_sink"):
            raise ValueError(f"JitConfig: there is no jit_level {jit_level!r} with exc_mode {exc_mode!r}")
        self.jit_config_dict = {"jit_level": jit_level, "exc_mode": exc_mode, "jit_syntax_level": jit_syntax_level}


# The options that later releases give ``jit``. Each chooses how to compile, and none changes a result.
_JIT_OPTIONS = {
    "mode": ("PSJit", "PIJit"),
    "capture_mode": ("ast", "bytecode", "trace"),
    "jit_level": ("O0", "O1"),
    "dynamic": (0, 1),
    "fullgraph": (False, True),
    "backend": ("", "ms_backend", "GE"),
}


def jit(
    fn: Callable[..., Any] | None = None,
    input_signature: Any = None,
    hash_args: Any = None,
    jit_config: Any = None,
    **options: Any,
) -> Any:
    """``fn`` run as in graph mode. Its Python runs on every call, so there is no cache for ``hash_args`` to key."""
    for key, value in options.items():
        if key not in _JIT_OPTIONS:
            raise TypeError(f"jit: eager does not provide the argument {key!r}")
        if value not in _JIT_OPTIONS[key]:
            raise ValueError(f"jit: {key} must be one of {_JIT_OPTIONS[key]}, not {value!r}")
    if fn is None:
        return partial(jit, input_signature=input_signature, hash_args=hash_args, jit_config=jit_config)
    if not callable(fn):
        raise TypeError(f"jit: expected a function, not {type(fn).__name__}")
    declared = [input_signature] if hasattr(input_signature, "dtype") else input_signature

    @wraps(fn, updated=())
    def staged(*args: Any, **kwargs: Any) -> Any:
        if declared is not None:
            is_method = bool(args) and hasattr(type(args[0]), getattr(fn, "__name__", ""))
            check_inputs("input_signature", declared, args[is_method and len(args) > len(declared) :])
        return run(fn, args, kwargs, True)

    return staged


def jit_class(cls: type) -> type:
    """The class itself: graph mode runs any Python."""
    if not isinstance(cls, type):
        raise TypeError(f"jit_class: expected a class, not {type(cls).__name__}")
    return cls


class Mutable:
    """Marks a tuple, list or dict of tensors as an input that has a gradient."""


_MUTABLE = {kind: type(kind.__name__, (kind, Mutable), {}) for kind in (tuple, list, dict)}


def mutable(input_data: Any, dynamic_len: bool = False) -> Any:
    """``input_data`` as a variable input. Every input is one here, so this matters only to ``GradOperation``."""
    return _MUTABLE[type(input_data)](input_data) if type(input_data) in _MUTABLE else input_data


NAMES: dict[str, Any] = {
    **{each.__name__: each for each in (jit, jit_class, mutable, JitConfig)},
    "ms_function": jit,
    "ms_class": jit_class,
}
