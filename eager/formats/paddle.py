"""Paddle's ``.pdparams`` and ``.pdopt``: pickles of plain containers and ndarrays.

A dict of tensors holds each as an ndarray, and their names in a table. In any other nest a tensor is a pair of its name
and an ndarray. bfloat16 is stored as uint16. Reading imports nothing, and gives NumPy only what has been checked.
"""

import codecs
import pickle
import pickletools
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from eager._core.dtypes import is_bfloat16
from eager._core.layout import as_dtype
from eager._core.tensor import Tensor

_NAMES, _SLICES = "StructuredToParameterName@@", "UnpackBigParamInfor@@"
_PLAIN = (str, bytes, bool, int, float, complex, type(None))
_SEQUENCES = (list, tuple, set, frozenset)
_DEEPEST = 100  # Python's own hash of a tuple has no limit, and would overflow the stack


def _mapped(f: Callable[[Any], Any], nest: Any, done: dict[int, Any], stops: Any = lambda _: False) -> Any:
    """``nest`` in plain containers, with ``f`` of each leaf and key. What it holds twice is mapped once."""
    found: Any
    if id(nest) not in done:
        if isinstance(nest, Mapping):
            pairs = [_mapped(f, pair, done, stops) for pair in (*nest.keys(), *nest.values())]
            kind = OrderedDict if isinstance(nest, OrderedDict) else dict
            found = kind(zip(pairs[: len(nest)], pairs[len(nest) :], strict=True))
        elif isinstance(nest, _SEQUENCES) and not stops(nest):
            found = next(x for x in _SEQUENCES if isinstance(nest, x))([_mapped(f, x, done, stops) for x in nest])
        else:
            found = f(nest)
        done[id(nest)] = found, nest
    return done[id(nest)][0]


def _all_in(nest: Any, stops: Any = lambda _: False) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, nest, {}, stops)
    return found


def _is_stored(x: Any) -> bool:
    return type(x) in _PLAIN or (isinstance(x, (np.ndarray, np.generic)) and x.dtype.char not in "OVMmT")


def encoded(state: Any, array_of: Callable[[Any], NDArray[Any]]) -> list[bytes]:
    def array(x: Tensor) -> NDArray[Any]:
        if x.dtype == np.uint16:
            raise TypeError("save: Paddle has no uint16 tensors, and would read one as bfloat16")
        return array_of(x).view(np.uint16) if is_bfloat16(x.dtype) else array_of(x)

    def stored(x: Any) -> Any:
        if isinstance(x, Tensor):
            return getattr(x, "name", None) or "tensor", array(x)
        if not _is_stored(x):
            raise TypeError(f"save: a Paddle file holds tensors, arrays and plain containers, not a {type(x).__name__}")
        return np.asarray(x) if isinstance(x, np.ndarray) else x

    found = _mapped(stored, state, {})
    if isinstance(state, Mapping):
        others = [each for each in state.values() if not isinstance(each, Tensor)]
        if all(isinstance(x, Mapping) for x in others) and not any(isinstance(x, Tensor) for x in _all_in(others)):
            names = {key: found[key][0] for key, each in state.items() if isinstance(each, Tensor)}
            found = {key: each[1] if key in names else each for key, each in found.items()} | {_NAMES: names}
    return [pickle.dumps(found, 4)]


class _DType:
    def __init__(self, code: Any, *_: Any) -> None:
        if not re.fullmatch(r"[biufcSU]\d{1,9}", code):
            raise pickle.UnpicklingError(f"it holds an array of {code!r}, which is neither numbers nor text")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, *_: Any) -> None:
        self.array: Any = None

    def __setstate__(self, state: Any) -> None:
        *_, shape, dtype, is_fortran, data = state
        self.array = _elements(dtype, data).reshape(shape, order="F" if is_fortran else "C")


def _elements(dtype: Any, data: Any) -> NDArray[Any]:
    # Python 2's bytes arrive as text.
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, np.dtype(dtype.dtype.str))


_ADMITTED: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _DType,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: _elements(dtype, data)[0],
    "numpy.core.numeric._frombuffer": lambda data, dtype, shape, order: _elements(dtype, data).reshape(
        shape, order=order
    ),
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),
    "builtins.bytes": lambda: b"",
    **{f"builtins.{kind.__name__}": kind for kind in (*_SEQUENCES, complex)},
}


class _Restricted(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        if key not in _ADMITTED:
            raise pickle.UnpicklingError(f"it names {module}.{name}, and only arrays and plain containers are loaded")
        return lambda *args: _ADMITTED[key](*args)  # a new object, since a pickle can set its attributes


def _operations(file: BinaryIO) -> Iterator[tuple[str, Any, int, int]]:
    """Each one's name and argument, and how many items it takes, apart from those above a mark, and leaves."""
    for op, argument, _ in pickletools.genops(file):
        taken = [each.name for each in op.stack_before]
        yield op.name, argument, ~taken.index("mark") if "mark" in taken else len(taken), len(op.stack_after)


def _rehearse(file: BinaryIO) -> None:
    """Refuse a pickle whose depth or whose table of objects would exhaust the process that loads it."""
    depths: list[int] = []
    marks: list[int] = []
    memo: dict[int, int] = {}
    for name, argument, taken, left in _operations(file):
        if name == "MARK":
            marks.append(len(depths))
        elif name == "MEMOIZE" or name.endswith("PUT"):
            memo[len(memo) if argument is None else argument] = depths[-1]
            if (argument or 0) > len(memo):
                raise pickle.UnpicklingError("it is damaged")
        elif name.endswith("GET"):
            depths.append(memo[argument])
        else:
            start = marks.pop() - ~taken if taken < 0 else len(depths) - taken
            depth = max(depths[start:], default=0) + ("TUPLE" in name or name in ("REDUCE", "FROZENSET"))
            depths[start:] = [depth] * left
            if depth > _DEEPEST:
                raise pickle.UnpicklingError(f"it is nested more than {_DEEPEST} deep")
    file.seek(0)


def _settled(x: Any) -> Any:
    x = x.array if isinstance(x, _Array) and isinstance(x.array, np.ndarray) else x
    if not _is_stored(x):
        raise pickle.UnpicklingError("it holds something that is neither an array nor a plain container")
    return x.astype(x.dtype.newbyteorder("=")) if isinstance(x, np.ndarray) else x


def _is_pair(x: Any) -> bool:
    return type(x) is tuple and len(x) == 2 and isinstance(x[0], str) and isinstance(x[1], np.ndarray)


def _loaded(file: BinaryIO) -> Any:
    _rehearse(file)
    state = _mapped(_settled, _Restricted(file, encoding="latin1").load(), {})
    for key, cut in (state.pop(_SLICES, {}) if isinstance(state, dict) else {}).items():  # before protocol 4
        state[key] = np.concatenate([state.pop(each) for each in cut["slices"]]).reshape(cut["OriginShape"])
    return state


def decoded(file: BinaryIO, tensor_of: Callable[[NDArray[Any]], Any]) -> Any:
    def tensor(x: Any) -> Any:
        if not isinstance(x, np.ndarray) or x.dtype.char in "SU":
            return x
        return tensor_of(x.view(as_dtype("bfloat16")) if x.dtype == np.uint16 else x)

    try:
        state = _loaded(file)
        names = set(state.pop(_NAMES)) if isinstance(state, dict) and _NAMES in state else None
    except pickle.UnpicklingError as error:
        raise ValueError(str(error)) from error
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        EOFError,
        OverflowError,
        RecursionError,
        MemoryError,
    ) as error:
        raise ValueError(f"it is truncated, or no file of paddle.save: {error}") from error
    if names is not None:
        return {key: tensor(each) if key in names else each for key, each in state.items()}
    if any(map(_is_pair, _all_in(state, _is_pair))):
        return _mapped(lambda x: tensor(x[1]) if _is_pair(x) else x, state, {}, _is_pair)
    return _mapped(tensor, state, {})
