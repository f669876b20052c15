"""The names that a random program uses, twice over: on eager, and on NumPy with loops and finite differences.

A program's functions all return lists of arrays, so the transforms are decorators that stack in any order. A derivative
is taken along one direction, which costs NumPy three more calls whatever the size of the arguments.
"""

from functools import cache, partial
from operator import itemgetter
from types import FunctionType

import numpy as np
import scipy.special
from control import PYTHON
from helpers import sample

import eager
import eager.numpy

DERIVATIVES = ("grad", "vjp", "jvp", "jacrev", "jacfwd")
CUSTOM_RULES = ("custom_vjp", "custom_pullback", "custom_jvp")
TRANSFORMS = ("jit", "fuse", "checkpoint", "vmap", *DERIVATIVES, *CUSTOM_RULES)
FORMS = ("cond", "switch", "while_loop", "fori_loop", "scan")


@cache
def _pattern(shape, is_complex, seed):
    pattern = sample(shape, complex if is_complex else float, 50 + seed, -1, 1)
    pattern.flags.writeable = False
    return pattern[()]


def _kind(x):
    return "f" if type(x) is float else x.dtype.kind


def constant(shape):
    return _pattern(shape, False, 0).copy()


def untied(x):
    """Real numbers whose order does not depend on rounding."""
    return x.real + 0.1 * _pattern(x.shape, False, 0)


def _weights(arrays, seed=30):
    """Not the directions' numbers, with which a sort's two one-sided slopes can be equal at a tie."""
    return [_pattern(getattr(x, "shape", ()), _kind(x) == "c", seed + i) for i, x in enumerate(arrays)]


def _directions(arrays):
    """Tangents or cotangents. They depend on the data, so that outer transforms follow them too."""
    return [0.25 * x + w for x, w in zip(arrays, _weights(arrays, 0), strict=True)]


def _products(weights, arrays):
    pairs = [(w, x) for w, x in zip(weights, arrays, strict=True) if _kind(x) in "fc"]
    return [(x * w.conj()).real.sum() if _kind(x) == "c" else (x * w).sum() for w, x in pairs]


def _inner(weights, arrays):
    first, *rest = _products(weights, arrays)
    return sum(rest, first)


def _score(arrays):
    return _inner(_weights(arrays), arrays)


def _replaced(args, positions, replacements):
    given = dict(zip(positions, replacements, strict=True))
    return [given.get(i, x) for i, x in enumerate(args)]


def _definite(xp, x):
    x = xp.tanh(x)
    return x @ xp.swapaxes(x, -1, -2) / x.shape[-1] + xp.eye(x.shape[-2], dtype=x.dtype)


def _decorator(transform):
    """From ``transform(f, options, args)`` to ``@transform(*options)``."""
    return lambda *options: lambda f: lambda *args: transform(f, options, args)


def _copying(f):
    return lambda *args: [x.copy() for x in f(*args)]


def _unchanged(f):
    return f


# On NumPy.


def _loop(f, options, args):
    in_axes, out_axis = options
    pairs = list(zip(args, in_axes, strict=True))
    count = next(x.shape[axis] for x, axis in pairs if axis is not None)
    example = _copying(lambda i: f(*[x if axis is None else x[(slice(None),) * axis + (i,)] for x, axis in pairs]))
    return [np.stack(each, out_axis).copy() for each in zip(*map(example, range(count)), strict=True)]


def _writable_arrays(things):
    for thing in things:
        if isinstance(thing, FunctionType):
            yield from _writable_arrays(cell.cell_contents for cell in thing.__closure__ or ())
        elif isinstance(thing, np.ndarray) and thing.flags.writeable:
            yield thing


def _leaves(tree):
    if isinstance(tree, (tuple, dict)):
        return [leaf for each in (tree.values() if isinstance(tree, dict) else tree) for leaf in _leaves(each)]
    return [] if tree is None else [tree]


def _mapped(f, *trees):
    if isinstance(trees[0], dict):
        return {key: _mapped(f, *(tree[key] for tree in trees)) for key in trees[0]}
    if isinstance(trees[0], tuple):
        return tuple(_mapped(f, *each) for each in zip(*trees, strict=True))
    return None if trees[0] is None else f(*trees)


def _empty_outputs(f, carry, xs):
    """A scan of no steps has the types of a step's outputs, so this makes one and takes it back."""
    saved = [(x, x.copy()) for x in _writable_arrays([f, *_leaves(carry)])]
    _, y = f(carry, _mapped(lambda x: np.zeros((1, *x.shape[1:]), x.dtype)[0], xs))
    for x, before in saved:
        x[...] = before
    return _mapped(lambda x: np.zeros((0, *x.shape), x.dtype), y)


def _scan(f, carry, xs=None, length=None, reverse=False):
    length = len(_leaves(xs)[0]) if length is None else length
    if not length:
        return carry, _empty_outputs(f, carry, xs)
    ys = [None] * length
    for i in range(length)[:: -1 if reverse else 1]:
        carry, y = f(carry, _mapped(itemgetter(i), xs))
        ys[i] = _mapped(np.array, y)
    return carry, _mapped(lambda *rows: np.stack(rows).copy(), *ys)


def _moved(x, change):
    """``x + change`` in new memory with the strides of ``x``, which decide whether a ``reshape`` of it is a view."""
    if type(x) is float:
        return float(x + change)
    if not (isinstance(x, np.ndarray) and x.flags.writeable and x.size):
        return (x + change).astype(x.dtype)
    reaches = [(n - 1) * stride for n, stride in zip(x.shape, x.strides, strict=True)]
    memory = bytearray(sum(map(abs, reaches)) + x.itemsize)
    moved = np.ndarray(x.shape, x.dtype, memory, -sum(reach for reach in reaches if reach < 0), x.strides)
    moved[...] = x + change
    return moved


def _differences(step, f, positions, args):
    """The results and their tangents. The differences are one-sided, so the two signs of ``step`` expose a kink."""
    primals = [args[i] for i in positions]
    directions = _directions(primals)
    saved = [(x, x.copy()) for x in _writable_arrays([f, *args])]

    def rehearse(distance):
        moved = [_moved(x, distance * d) for x, d in zip(primals, directions, strict=True)]
        results = _copying(f)(*_replaced(args, positions, moved))
        for x, before in saved:
            x[...] = before
        return results

    triples = zip(rehearse(0), rehearse(step), rehearse(2 * step), strict=True)
    tangents = [(4 * (b - a) - (c - a)) / (2 * step) if _kind(a) in "fc" else a for a, b, c in triples]
    return _copying(f)(*args), tangents


# What each derivative returns, given the results and their tangents.
_REPORTS = {
    "grad": lambda results, tangents: [_score(results), _score(tangents)],
    "vjp": lambda results, tangents: [*results, _inner(_directions(results), tangents)],
    "jvp": lambda results, tangents: [*results, _score(tangents)],
    "jacrev": lambda results, tangents: [_score(tangents)],
    "jacfwd": lambda results, tangents: [_score(tangents)],
}


def example_results(derivative, results):
    """Arrays of the shapes and dtypes that a derivative returns."""
    return _REPORTS[derivative](results, results)


def numpy_names(step=1e-6, single=np.float32):
    def by_differences(report):
        return _decorator(lambda *call: report(*_differences(step, *call)))

    return {
        **_COMMON,
        "xp": np,
        "special": scipy.special,
        "single": single,
        "zeros": np.zeros,
        "definite": partial(_definite, np),
        # NumPy lays a result out like its operands, and whether `reshape` aliases follows from that; in eager a result
        # is in C order. Also, NumPy's own assignment can read what it has just written. This removes both differences.
        "new": lambda x: x.copy(),
        "jit": _copying,
        "fuse": _unchanged,
        "checkpoint": _unchanged,
        "vmap": _decorator(_loop),
        **{name: by_differences(report) for name, report in _REPORTS.items()},
        **dict.fromkeys(CUSTOM_RULES, _copying),
        **{name: getattr(PYTHON, name) for name in FORMS},
        "scan": _scan,
    }


# On eager.


def _tensors(arrays):
    """A derivative by ndarrays and numbers alone gives NumPy's arrays and scalars."""

    def tensor(x):
        return eager.array(x) if isinstance(x, np.ndarray) else eager.array(x)[()]

    return [x if isinstance(x, eager.Tensor) else tensor(x) for x in arrays]


def _on_tensors(f):
    return lambda *args: f(*[eager.array(x) if isinstance(x, np.ndarray) else x for x in args])


def _grad(f, positions, args):
    directions = _directions([args[i] for i in positions])
    score, gradients = eager.value_and_grad(lambda *args: _score(f(*args)), positions)(*args)
    return _tensors([score, _inner(directions, gradients)])


def _of_primals(f, positions, args):
    others = _replaced(args, positions, [None] * len(positions))  # it must not close over the primals too
    return lambda *primals: f(*_replaced(others, positions, primals))


def _vjp(f, positions, args):
    primals = [args[i] for i in positions]
    directions = _directions(primals)
    results, pullback = eager.vjp(_of_primals(f, positions, args), *primals)
    return _tensors([*results, _inner(directions, pullback(_directions(results)))])


def _jvp(f, positions, args):
    primals = [args[i] for i in positions]
    results, tangents = eager.jvp(_of_primals(f, positions, args), primals, _directions(primals))
    return _tensors([*results, _score(tangents)])


def _jacobian(transform, f, positions, args):
    def scores(*args):
        results = f(*args)
        return eager.stack(_products(_weights(results), results))

    directions = _directions([args[i] for i in positions])
    return _tensors([_inner(directions, [block.sum(0) for block in transform(scores, positions)(*args)])])


def _opaque(f):
    """Only a custom rule can give its derivative."""
    return lambda *args: eager.stop_gradient(f(*args))


def _custom_vjp(f):
    custom = eager.custom_vjp(_opaque(f))
    custom.defvjp(lambda *args: (custom(*args), args), lambda args, cotangents: eager.vjp(f, *args)[1](cotangents))
    return custom


def _custom_pullback(f):
    custom = eager.custom_vjp(_opaque(f))
    custom.defvjp(partial(eager.vjp, f), lambda pullback, cotangents: pullback(cotangents))
    return custom


def _custom_jvp(f):
    custom = eager.custom_jvp(_opaque(f))
    custom.defjvp(partial(eager.jvp, f))
    return custom


_COMMON = {"np": np, "constant": constant, "untied": untied, "copying": _copying}

EAGER_NAMES = {
    **_COMMON,
    "xp": eager.numpy,
    "special": eager.special,
    "single": np.float32,
    "zeros": eager.zeros,
    "definite": partial(_definite, eager.numpy),
    "new": _unchanged,
    "jit": eager.jit,
    "fuse": eager.fuse,
    "checkpoint": eager.checkpoint,
    "vmap": lambda in_axes, out_axis: lambda f: eager.vmap(f, in_axes, out_axis),
    "grad": _decorator(_grad),
    "vjp": _decorator(_vjp),
    "jvp": _decorator(_jvp),
    "jacrev": _decorator(partial(_jacobian, eager.jacrev)),
    "jacfwd": _decorator(partial(_jacobian, eager.jacfwd)),
    "custom_vjp": _custom_vjp,
    "custom_pullback": _custom_pullback,
    "custom_jvp": _custom_jvp,
    **{name: getattr(eager, name) for name in FORMS},
}
UNFUSED_NAMES = {**EAGER_NAMES, "jit": lambda f: _copying(_on_tensors(f)), "fuse": _on_tensors}
