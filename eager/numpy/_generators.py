"""NumPy's generators as ``eager.numpy.random`` has them.

Their draws are NumPy's own, and so plain numbers: ``jit`` keeps them as constants, and ``vmap`` gives all examples the
same. Programs branch on them and index lists with them, so they cannot become tensors. They warn instead.
"""

import operator
from abc import ABCMeta
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from eager._core.convert import operand
from eager._core.dispatch import in_transform, is_followed, recorder, thread_state
from eager._core.draws import ADVICE, explain_draws
from eager._core.frames import warn
from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager.api.coercion import at
from eager.api.flags import in_fortran_order

_Function = Callable[..., Any]

_HOME = "eager.numpy.random"
_RESTARTS = ("seed", "set_state")
_NO_DRAWS = ("bit_generator", "get_state", "spawn")
_FROZEN = {
    "jit": "is made only while the function is recorded, so every call gets the same numbers",
    "vmap": 'is made once, so every example gets the same numbers; pass randomness="same" if that is meant',
}


def _sharers() -> list[tuple[int, str]]:
    """The level and name of each running transform that would make one draw serve for many."""
    if not in_transform():
        return []
    maps: list[Any] = thread_state().maps
    found = [(each.level, "vmap") for each in maps if each.randomness != "same" and each.alive]
    if (active := recorder()) is not None and active.tracing:
        found.append((active.level, "jit"))
    if found:
        explain_draws()
    return found


def _is_chosen(seed: Any) -> bool:
    """Whether a seed is the program's. The system's has 128 bits."""
    entropy = getattr(getattr(seed, "seed_seq", seed), "entropy", None)
    return seed is not None and not (isinstance(entropy, int) and entropy >> 96)


def _level_of(seed: Any) -> int:
    """The innermost transform in which every call or example would start from this same seed, and so draw alike."""
    sharers = _sharers()
    return max(sharers)[0] if sharers and _is_chosen(seed) else 0


class _Stream:
    """Where a generator was last seeded."""

    _level = 0


def _warn_if_shared(stream: _Stream) -> None:
    level, transform = max(_sharers(), default=(0, ""))
    if level > stream._level:
        warn(f"{transform}: a draw from NumPy's generator {_FROZEN[transform]}. {ADVICE}")


# Each of these takes NumPy's function and its arguments. Drawing positions uses the stream as drawing elements would.


def _shuffle(shuffle: _Function, x: Any, *args: Any, **kwargs: Any) -> None:
    if not isinstance(x, Tensor):
        return shuffle(x, *args, **kwargs)  # type: ignore[no-any-return]
    # NumPy would swap the rows through views, of which one overwrites the other.
    x[...] = _reordered("shuffle", shuffle, x, *args, **kwargs)


def _reordered(name: str, shuffle: _Function, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if x.ndim == 0:
        raise TypeError(f"{name}: expected a tensor with at least one axis, not one of shape ()")
    axis = axis_index(name, args[0] if args else kwargs.get("axis", 0), x.ndim)
    order = np.arange(x.shape[axis])
    shuffle(order.reshape([-1 if each == axis else 1 for each in range(x.ndim)]), *args, **kwargs)
    return x[at(axis, order)]


def _is_hidden(x: Any) -> bool:
    """Whether this is a tensor that NumPy cannot convert."""
    active = recorder()
    return isinstance(x, Tensor) and (is_followed(operand(x)) or (active is not None and active.tracing))


def _permutation(permutation: _Function, x: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(x, Tensor) and x.ndim == 0:
        return permutation(operator.index(x), *args, **kwargs)
    if not _is_hidden(x):
        return permutation(x, *args, **kwargs)

    def shuffle(order: Any, *args: Any, **kwargs: Any) -> None:
        order[...] = permutation(order, *args, **kwargs)

    return _reordered("permutation", shuffle, x, *args, **kwargs)


def _permuted(permuted: _Function, x: Any, *, axis: Any = None, out: Any = None) -> Any:
    if not _is_hidden(x) and not isinstance(out, Tensor):
        return permuted(x, axis=axis, out=out)
    x = x if isinstance(x, Tensor) else Tensor(x)
    if out is not None and (np.shape(out) != x.shape or not np.can_cast(x.dtype, out.dtype, "safe")):
        raise ValueError(f"permuted: cannot write {x.dtype} of shape {x.shape} into {out.dtype} of shape {out.shape}")
    model = out if isinstance(out, Tensor) else x
    positions = np.arange(x.size).reshape(x.shape).copy("F" if in_fortran_order(model, "A") else "C")
    found = x.reshape(-1)[permuted(positions, axis=axis, out=positions)]
    if out is None:
        return found
    out[...] = found
    return out


def _choice(choice: _Function, a: Any, *args: Any, **kwargs: Any) -> Any:
    if not _is_hidden(a) or a.ndim == 0:
        return choice(a, *args, **kwargs)
    axis = axis_index("choice", args[3] if len(args) > 3 else kwargs.get("axis", 0), a.ndim)
    # Given a view of this shape, NumPy checks the call as it would with the tensor.
    positions = np.arange(a.shape[axis]).reshape([-1 if each == axis else 1 for each in range(a.ndim)])
    picked = np.asarray(choice(positions, *args, **kwargs))
    return a[at(axis, picked.reshape(picked.shape[axis : picked.ndim - (a.ndim - 1 - axis)]))]


def _filling(draw: _Function, *args: Any, **kwargs: Any) -> Any:
    out = kwargs.get("out")
    if not isinstance(out, Tensor):
        return draw(*args, **kwargs)
    buffer = np.empty(out.shape, out.dtype, "F" if in_fortran_order(out, "A") else "C")
    out[...] = draw(*args, **{**kwargs, "out": buffer})
    return out


_FOR_TENSORS: dict[str, _Function] = {
    **{each.__name__[1:]: each for each in (_choice, _permutation, _permuted, _shuffle)},
    **dict.fromkeys(("random", "standard_exponential", "standard_gamma", "standard_normal"), _filling),
}


def _guarded(name: str, theirs: _Function, stream: _Stream | None = None) -> _Function:
    """One of NumPy's functions, which draws from ``stream``; or without that, a method of a ``_Stream``."""
    for_tensors, first = _FOR_TENSORS.get(name), int(stream is None)

    def restart(*args: Any, **kwargs: Any) -> Any:
        (stream or args[0])._level = _level_of(next(iter((*args[first:], *kwargs.values())), None))
        return theirs(*args, **kwargs)

    def draw(*args: Any, **kwargs: Any) -> Any:
        if in_transform():
            _warn_if_shared(stream or args[0])
        if for_tensors is not None and (kwargs or (len(args) > first and isinstance(args[first], Tensor))):
            return for_tensors(partial(theirs, *args[:first]), *args[first:], **kwargs)
        return theirs(*args, **kwargs)

    ours = wraps(theirs)(restart if name in _RESTARTS else draw)
    ours.__module__, ours.__qualname__ = _HOME, name if stream else theirs.__qualname__
    return ours


class _Mirror(ABCMeta):
    """The class of a subclass of one of NumPy's generators, which counts all of NumPy's as its instances."""

    def __init__(cls, name: str, bases: tuple[type, ...], names: dict[str, Any]) -> None:
        super().__init__(name, bases, names)
        cls._mirrored = bases[0] if _Stream in bases else None
        for each in dir(bases[0]) if cls._mirrored else ():
            if each[0] != "_" and each not in _NO_DRAWS:
                setattr(cls, each, _guarded(each, getattr(bases[0], each)))

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls._mirrored) if cls._mirrored else super().__instancecheck__(instance)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, cls._mirrored) if cls._mirrored else super().__subclasscheck__(kind)


class Generator(np.random.Generator, _Stream, metaclass=_Mirror):
    """``numpy.random.Generator``, for tensors too."""

    __module__ = _HOME

    def __init__(self, bit_generator: np.random.BitGenerator) -> None:
        super().__init__(bit_generator)
        self._level = _level_of(bit_generator)

    def spawn(self, n_children: int) -> list[np.random.Generator]:
        children: list[Any] = super().spawn(n_children)
        for child in children:
            child._level = self._level
        return children

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.bit_generator,)


class RandomState(np.random.RandomState, _Stream, metaclass=_Mirror):
    """``numpy.random.RandomState``, for tensors too."""

    __module__ = _HOME

    def __init__(self, seed: Any = None) -> None:
        super().__init__(seed)
        self._level = _level_of(seed)

    def __reduce__(self) -> tuple[Any, ...]:
        return RandomState, (self._bit_generator,), self.get_state(legacy=False)


def default_rng(seed: Any = None) -> np.random.Generator:
    """``numpy.random.default_rng``, whose generator takes tensors too."""
    found: np.random.Generator = np.random.default_rng(seed)
    if isinstance(seed, np.random.Generator):
        return found
    ours = Generator(found.bit_generator)
    if isinstance(seed, int):  # a number is the program's, however long it is
        ours._level = _level_of(seed)
    return ours


default_rng.__module__ = _HOME

_GLOBAL = _Stream()
_FUNCTIONS = [name for name in np.random.mtrand.__all__ if name.islower() and not name.endswith(_NO_DRAWS)]

NAMES: dict[str, Any] = {
    **{name: _guarded(name, getattr(np.random, name), _GLOBAL) for name in _FUNCTIONS},
    **{each.__name__: each for each in (Generator, RandomState, default_rng)},
}
