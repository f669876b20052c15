"""The arguments of hostile calls. Each is source text, so that a failing call can be pasted back in.

In that text ``xp`` is eager or NumPy, and ``T`` makes an array of that library, which the current transform follows.
"""

import contextlib
import re

import numpy as np

import eager
from eager import distributed


class Sub(eager.Tensor):
    pass


class Misshapen(eager.Tensor):
    shape, ndim, size = (5, 7, 9), 3, 315

    def __len__(self):
        return 1000


class MisshapenArray(np.ndarray):
    shape, ndim, size, dtype, strides = (5, 7, 9), 3, 315, np.dtype("c16"), (2**40,) * 3


class Int(int):
    def __index__(self):
        return 2**62

    __int__ = __index__


class Fickle:
    """An integer that is another each time it is asked."""

    def __init__(self, *values):
        self.values = list(values)

    def __index__(self):
        return self.values.pop(0) if len(self.values) > 1 else self.values[0]


def lying(base, items, length):
    """A tuple or list that misstates its length."""
    return type("Lying", (base,), {"__len__": lambda self: length})(items)


def two_faced(base, items, shown):
    """A tuple or list that iterates and indexes as if it held other items."""
    methods = {"__iter__": lambda self: iter(shown), "__getitem__": lambda self, i: shown[i]}
    return type("TwoFaced", (base,), methods)(items)


class ArrayLike:
    """Converts to each of these in turn."""

    def __init__(self, *arrays):
        self.arrays = list(arrays)

    def __array__(self, dtype=None, copy=None):
        return self.arrays.pop(0) if len(self.arrays) > 1 else self.arrays[0]


class Raising:
    def fail(self, *args, **kwargs):
        raise ZeroDivisionError

    __index__ = __float__ = __array__ = __len__ = __iter__ = __bool__ = __eq__ = __hash__ = __call__ = fail


def meddling(items, length):
    """A list whose first item, on being converted, cuts it or pads it to this length."""

    def meddle(value):
        found[:] = (found + [items[-1]] * length)[:length]
        return value

    first = items[0]
    if isinstance(first, int):
        methods = {"__index__": lambda self: meddle(first)}
    else:
        methods = {"__array__": lambda self, dtype=None, copy=None: meddle(np.ones(np.shape(first)))}
    found = [type("Meddler", (), methods)(), *items[1:], None]
    found.pop()  # room for one more: NumPy itself crashes if a list of arrays moves in memory
    return found


class Vandal:
    """The integer 1, which on being read reshapes, initialises again or writes the arrays of the call."""

    def __index__(self):
        for x in ARRAYS:
            if isinstance(x, np.ndarray):
                x.shape = (x.size,)
            else:
                with contextlib.suppress(TypeError):
                    x.__init__([1], "i1")
                x[...] = 1
        return 1


ARRAYS = []  # those of the current call


def endless(container):
    if isinstance(container, dict):
        container["self"] = container
    else:
        container.append(container)
    return container


def nested(depth):
    return [nested(depth - 1)] if depth else 1.0


def blank(cls):
    return cls.__new__(cls)


def read_only(x):
    x.flags.writeable = False
    return x


def escaped(transform, view=False, fail=False):
    """A tensor that was made inside a transform which has ended."""
    kept = []

    def f(x):
        kept.append(x[::-1] if view else x * 2)
        return (x * x).sum() if not fail else 1 / 0

    x = eager.ones((3, 3))
    try:
        if transform == "jvp":
            eager.jvp(f, (x,), (x,))
        elif transform == "checkpoint":
            eager.grad(eager.checkpoint(f))(x)
        else:
            getattr(eager, transform)(f)(x)
    except ZeroDivisionError:
        pass
    return kept[0]


def numbers(*shape, dtype=float):
    """Distinct numbers between 0 and 1, which make a square matrix symmetric and positive definite."""
    size = int(np.prod(shape))
    x = ((np.arange(size) * 0.618 + 0.3) % 1).reshape(shape)
    if len(shape) == 2 and shape[0] == shape[1]:
        x = (x + x.T) / 20 + np.diag(np.linspace(0.5, 0.9, len(x)))
    return np.array(x, dtype)


MESH = distributed.ProcessMesh([0, 1])


def sharded(x, placement=None):
    return distributed.shard_tensor(x, MESH, [placement or distributed.Shard(0)])


def _each(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(" | ")]


SIZES = _each("""
    -1 | -2 | 0 | 1 | 2 | 3 | 7 | 33 | 64 | 65 | -65 | 2**31 | -2**31 | 2**32 | 2**32 + 1 | 2**40 | 2**61 | 2**62
    2**63 - 1 | -2**63 | 2**63 | 2**64 | 10**30 | -10**30 | True | np.int8(-128) | np.uint64(2**64 - 1) | np.int64(2)
    Int(1) | Fickle(1, 2**40) | Fickle(1, 1, -7) | Fickle(2, 0) | Vandal() | T(1) | T(2**62) | T([1, 2]).sum()
""")
SHAPES = _each("""
    () | (0,) | (0, 0) | (-1, -1) | (1, 0) | (3, -1) | (0, -1) | (2, 2**62) | (2**32, 2**32) | (0, 2**62, 2**62)
    (0, 2**40) | (2**63 - 1, 1) | (-2**63, 1) | (1,) * 33 | (1,) * 64 | (1,) * 65 | (2,) * 64 | (0,) * 65 | [1] * 1000
    tuple(range(65)) | range(3) | (None, 1) | (1.0, 2.0) | ((1, 2), (3,)) | ((0, 1), (1, 0)) | [[2**62, 2**62]]
    lying(tuple, (1, 0), 1000) | lying(list, [1] * 100, 1) | lying(tuple, (1,) * 100, 2) | lying(list, [], 2)
    two_faced(tuple, (0,), [1] * 100) | two_faced(list, [0, 1], []) | meddling([1, 0, 1], 0) | meddling([1, 0], 100)
    (Fickle(1, 2**40), 3) | (Vandal(), 0) | iter([1, 0]) | np.array([1, 0]) | T([1, 0])
""")
KEYS = _each("""
    ... | (..., ...) | (None,) * 63 | (None,) * 65 | (0,) * 65 | slice(None, None, 0) | slice(None, None, -2**63)
    slice(-2**63, 2**63, 2**62) | slice(10**30, None, -1) | slice(Vandal(), None) | slice("a") | (True,) * 65
    (slice(None), [0, 2**62]) | ([0, 1], [0, 1, 2]) | ([[0], [1]], None, [-1]) | ([0], Vandal()) | (T([0]),) * 65
    (np.zeros((1,) * 64, int), slice(None)) | T([True, False]) | T(np.ones((3, 3), bool)) | T(True) | [-2**63]
    T([0, 2**62]) | T([-2**63, 0]) | T([2**64 - 1], "u8") | T([-4, 3]) | T([2, 0, 1], "i1") | T([], int) | T([[0]])
""")
ARRAY_LIKES = _each("""
    R() | R(0) | R(1) | R(5) | R(0, 3) | R(3, 0) | R(0, 0) | R(1, 1) | R(3, 1) | R(2, 0, 3) | R(2, 3, 3) | R(3, 2).T
    R(9, 9)[::-3, 1::3] | R(1, 2, 0, 4) | R(0, 2, 4, 4) | R(1, 0, 4, 4) | R(*[1] * 33) | R(*[1] * 63) | R(*[1] * 64)
    R(*[1] * 62, 3, 3) | xp.zeros((0, 2**40)) | xp.zeros((2**40, 0)) | xp.zeros((1000, 0, 0), "f4")
    xp.broadcast_to(R(1), (3, 3)) | R(3, 3, dtype="f2") | R(3, dtype="f4") | R(3, 3, dtype="c8") | R(3, 3) > 0.5
    T([[1, 2, 3]] * 3, "u1") | T([-128, -1, 127], "i1") | T([-2**63, -1, 0]) | T([np.nan, np.inf, -np.inf])
    T(np.full((3, 3), np.nan)) | T(np.zeros((3, 3))) | T([1e308, -1e308, 5e-324]) | R(3).sum() | R(3, dtype="c16").imag
    numbers(3, 3) | numbers(3, dtype=">f8") | numbers(3, dtype="g") | numbers(3, dtype=object) | np.array(["a"])
    np.zeros(3, "M8[s]") | np.zeros(3, "i4,f8") | np.zeros(3, "V0") | read_only(numbers(3)) | numbers(3)[::-1]
    np.zeros(25, "u1")[1:].view(float) | xp.asarray(np.zeros(25, "u1")[1:].view(float)) | np.zeros(3, "i1,f8")["f1"]
    xp.asarray(read_only(numbers(3, 3))) | xp.asarray(numbers(3, 3).T) | np.array([2, 0, 255], "u1").view(bool)
    numbers(3, 3).view(MisshapenArray) | np.ma.array(numbers(3), mask=[0, 1, 0]) | numbers(3, 3).view(np.matrix)
    Sub(numbers(3, 3)) | Misshapen(numbers(3)) | eager.Parameter(numbers(3, 3)) | blank(eager.Tensor) | blank(Sub)
    blank(eager.Parameter) | ArrayLike(None) | ArrayLike(numbers(3), numbers(1)) | ArrayLike(numbers(1), numbers(9, 9))
    sharded(numbers(3, 3)) | sharded(numbers(1)) | sharded(numbers(3), distributed.Partial()) | sharded(numbers(0, 3))
    [] | [[]] | [[1.0], [1.0, 2.0]] | [R(3), R(2)] | [R(3), None] | [R(), 1] | [R(*[1] * 64)] * 2 | [R(0), R(0, 3)]
    [blank(eager.Tensor)] | [xp.zeros((0, 2**59))] * 40 | nested(64) | nested(65) | nested(300) | endless([])
    endless([R(3)]) | endless({}) | lying(list, [R(3)], 1000) | lying(tuple, [R(3)] * 100, 1) | [escaped("vmap")] * 2
    two_faced(list, [R(3)] * 2, [None]) | meddling([R(3)] * 3, 2) | meddling([R(3)] * 2, 3)
""")
ESCAPED = [
    f"escaped({transform!r}{options})"
    for transform in ("grad", "jvp", "vmap", "jit", "fuse", "checkpoint")
    for options in ("", ", view=True", ", fail=True")
]
STRANGERS = _each(r"""
    None | 1.5 | -0.5 | 0.0 | 1e308 | np.nan | np.inf | -np.inf | 1j | "a" | "" | "\0" | "\ud800" | b"ab" | {} | {1: 2}
    {"a": R(3)} | {0, 1} | object() | Raising() | [Raising()] | float | bool | complex | object | str | "f2" | ">f8"
    "U3" | "V0" | "g" | np.dtype("(2,)f8") | np.dtype("u8") | eager.Tensor | eager.sin | NotImplemented | MESH
    blank(eager.Device) | blank(distributed.ProcessMesh) | blank(eager.nn.Dense) | blank(type(eager.sin))
    (lambda *a: None) | (lambda *a: a) | (lambda *a: endless([])) | (lambda *a: blank(eager.Tensor)) | (lambda: 0)
    (lambda *a: escaped("vmap")) | (lambda *a: escaped("jit")) | memoryview(b"abcdefgh") | bytearray(8)
""")
HOSTILE = [SIZES, SHAPES, KEYS, ARRAY_LIKES, ARRAY_LIKES, ESCAPED, STRANGERS]

# A call made only of hostile arguments fails at its first check, so they are put into calls that work. These are the
# guesses from which such a call is found, by the names of the parameters.
ORDINARY = _each("R(3, 3) | R(3, 3) | R(3, 3) | R(3) | R(3) | T([2, 0, 1]) | 1 | 2 | 0.5")
_GUESSES = {
    "axis axis1 axis2 dim source destination start offset k argnums in_axes out_axes": "0 | 1 | -1",
    "shape size axes reps s newshape normalized_shape": "(3, 3) | 3 | (1, 0) | (9,)",
    "dtype from_ to type": "np.dtype('f8') | float | 'f4' | int",
    "f fn fun func func1d": "(lambda x, *a: (x * x).sum()) | (lambda x, *a: xp.sin(x))",
    "arrays tup primals tangents args inputs seq arrs choices choicelist": "[R(3), R(3)] | (R(3),) | (R(3, 3),)",
    "condition mask where condlist": "R(3) > 0.5 | R(3, 3) > 0.5",
    "indices index key labels target ids kth repeats obj ind": "T([2, 0, 1]) | 1 | T([[2, 0, 1]] * 3)",
    "x input weight dy ary": "R(3, 3) | R(3, 3) | R(3) | R(3, 3, 3, 3) | T([2, 0, 1])",
    "self": "R(3, 3) | R(3, 3) | R(3) | T([2, 0, 1]) | R(3).sum() | T([2, 0]).sum()",
    "dst src": "[eager.Parameter(numbers(3))]",
    "c_and_lower": "(R(3, 3), True)",
    "state": "eager.random.state_dict() | {'w': R(3)} | (numbers(3), False, None)",
    "ufunc": "np.add | np.sin | np.matmul",
    "method": "'__call__' | 'reduce' | 'accumulate' | 'at' | 'outer' | 'reduceat' | 'linear'",
    "memo": "{}",
    "params parameters": "[eager.Parameter(numbers(3), 'w')]",
    "grads gradients targets values sources": "[R(3)] | R(3) | [eager.Parameter(numbers(3), 'w')]",
    "mesh process_mesh": "MESH | [0, 1]",
    "placements sharding_specs": "[distributed.Shard(0)] | [distributed.Replicate()] | ['d0']",
    "tensor dist_tensor": "sharded(numbers(3, 3)) | R(3, 3)",
    "layer cell cells": "eager.nn.Dense(3, 3) | [eager.nn.ReLU()]",
    "path name": "'file'",
    "device": "'cpu'",
    "subscripts operands": "'ij->j' | '...i,...i' | R(3, 3)",
    "mode": "'wrap' | 'clip' | 'reflect' | 'same' | 'full'",
    "kind": "'real floating' | 'stable'",
    "n num steps deg decimals in_channels out_channels kernel_size stride num_features depth_radius": "1 | 2 | 3",
}
_SCENE = {
    "a b": "R(3) | R(3) | R(3, 3)",
    "place begin": "T(0) | T(1) | 1",
    "count": "T(2) | T(3) | 3",
    "retain_graph create_graph": "True",
    "attribute": "'grad' | 'data' | 'requires_grad'",
    "hook": "'forward' | 'forward_pre' | 'full_backward'",
    "layout": "'safetensors' | 'mindspore' | 'paddle' | 'sharded'",
    "field": "0 | 1 | 2 | 3",
    "mesh": "MESH | distributed.ProcessMesh([0, 1, 2])",
}
_CONTROL = {
    "pred": "T(True) | R(3).sum() > 9",
    "if_true if_false": "(lambda *a: R(3)) | (lambda *a: a)",
    "index lower": "T(0) | 1",
    "upper length": "T(3) | 3",
    "branches": "[lambda *a: R(3), lambda *a: -R(3)]",
    "condition": "(lambda x: x.sum() > 0.5) | (lambda x: False)",
    "body": "(lambda *a: a[-1] * 0)",
    "f": "(lambda c, x: (c * 2, x))",
    "init xs operands": "R(3) | R(3, 3)",
}
_RECURRENT = {"x": "R(3, 1, 3)", "lengths": "T([2])"}
# Guesses for the targets that match a pattern, which come before those above.
_OWN_GUESSES = {
    r"^(?!x|\.|via)": _SCENE,
    r"^xp\.(cond|switch|scan|fori_loop|while_loop)$": _CONTROL,
    r"^xp\.ops\.conv1d": {"x weight": "R(3, 3, 3)"},
    r"^xp\.ops\.conv3d": {"x weight": "R(1, 1, 3, 3, 3)"},
    r"^xp\.ops\.multi_head": {"query key value": "R(3, 3, 3)", "num_heads": "1 | 3"},
    r"^xp\.ops\.gru": _RECURRENT | {"hx": "R(1, 1, 3)", "weights": "[(R(9, 3), R(9, 3), R(9), R(9))]"},
    r"^xp\.ops\.lstm": _RECURRENT | {"hx": "(R(1, 1, 3),) * 2", "weights": "[(R(12, 3), R(12, 3), R(12), R(12))]"},
    r"^xp\.extend\.": {"kind": "Sub | eager.Tensor", "what": "'a'"},
    r"^\.backward|^xp\.gradients": {"self outputs inputs": "eager.Parameter(1.0)"},
}


def guesses_for(target):
    tables = [_GUESSES, *(own for pattern, own in _OWN_GUESSES.items() if re.search(pattern, target))]
    return {name: _each(texts) for table in tables for names, texts in table.items() for name in names.split()}
