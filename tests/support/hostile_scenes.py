"""Scenes for hostile.py: short programs that reach what no single public call does.

Each in ``SCENES`` is a target, whose arguments are guessed from their names and then spoiled. With ``xp`` set to NumPy
it gives what it should give, or raises.
"""

import functools
import inspect
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import safetensors.numpy
import scipy
from hostile_arguments import MESH
from scipy_cases import CASES

import eager
import eager.scipy

xp = eager

# Python's own control flow, on numbers that a transform hides


def branching(a, b, place):
    if a[place].sum() > 0.5 and b.sum() > 0:
        return a + b
    return a[place] * b if not a.max() < 0.2 else -a


def counting(a, begin, count):
    total = 0
    for i in range(begin, count):
        if i > 5:
            break
        total = total + a[i] * i
    return total


def halving(a, count):
    trips = 0
    while trips < 6 and trips < count:
        a, trips = a / 2, trips + 1
    return a, trips


def sweeping(a, b, place):
    a = a.copy()
    for i in range(1, len(a)):
        a[i] = a[i - 1] + b[place] if a[i].sum() > 0.4 else b[i]
    return a


def slicing(a, begin, count):
    a = a.copy()
    a[begin:count] += a[:count].sum()
    return a, a[begin : begin + 1].sum()


def choosing(a, b, place):
    return [a, b, a * 2][place], min(place, 1), abs(place // 2) % 3


def _as_run_by(wrap):
    def scene(f):
        return functools.wraps(f)(lambda *args: f(*args) if xp is np else wrap(f)(*args))

    return scene


def _on_two_examples(f):
    def call(*args):
        axes = tuple(0 if isinstance(x, eager.Tensor) else None for x in args)
        batch = [x if axis is None else eager.stack([x, x]) for x, axis in zip(args, axes, strict=True)]
        return eager.tree_map(lambda x: x[1], eager.vmap(f, axes)(*batch))

    return call


jitted = _as_run_by(eager.jit)
compiled_at_once = _as_run_by(functools.partial(eager.jit, fast_math=True))
mapped = _as_run_by(_on_two_examples)

# backward() and its kin


def _recorded(a):
    leaf = eager.Parameter(a)
    with eager.enable_grad():
        return leaf, leaf * leaf


def backward_twice(a, b, retain_graph):
    if xp is np:
        return 4 * np.asarray(a) * b
    leaf, square = _recorded(a)
    square.backward(b, retain_graph)
    square.backward(b)
    return leaf.grad


def gradient_of(a, b, create_graph):
    if xp is np:
        return 2 * np.asarray(a) * b
    leaf, square = _recorded(a)
    return eager.gradients(square, leaf, b, create_graph=create_graph)


def setting(a, attribute, b):
    leaf, square = _recorded(a)
    setattr(leaf, attribute, b)
    square.backward(eager.ones_like(square))
    eager.optim.Adam([leaf]).step()


def hooking(a, hook, b):
    cell = eager.nn.Dense(3, 3, dtype=float)
    getattr(cell, f"register_{hook}_hook")(lambda *_: b)
    with eager.enable_grad():
        cell(eager.Parameter(a)).sum().backward()


# Files


def _saved(a, layout):
    shutil.rmtree("scene", ignore_errors=True)
    Path("scene").mkdir()
    if layout == "sharded":
        piece = eager.distributed.shard_tensor(a, MESH, [eager.distributed.Shard(0)])
        eager.save("scene/saved", {"a": piece, "b": eager.ones(2)}, sharded=True)
        return sorted(Path("scene/saved").iterdir(), key=lambda path: path.name.startswith("part"))
    eager.save("scene/saved", {"a": a, "b": eager.ones(2)}, format=layout)
    return [Path("scene/saved")]


def _loaded(layout, mesh=None):
    return eager.load("scene/saved", format=None if layout == "sharded" else layout, mesh=mesh)["a"]


def reloading(a, layout):
    if xp is np:
        return a if isinstance(a, np.ndarray) and a.ndim else None
    _saved(a, layout)
    return _loaded(layout)


def resharding(a, mesh):
    if xp is np:
        return np.asarray(a)
    _saved(a, "sharded")
    return _loaded("sharded", mesh)


def damaging(layout, place, count):
    """The number ``count`` is written over some bytes of each file in turn."""
    for which in range(len(_saved(eager.ones((3, 3)), layout))):
        path = _saved(eager.ones((3, 3)), layout)[which]
        content, patch = bytearray(path.read_bytes()), (int(count) % 2**64).to_bytes(8, "little").rstrip(b"\0")
        start = int(place) * 37 % len(content)
        content[start : start + len(patch)] = patch
        path.write_bytes(content)
        _loaded(layout).numpy()


def misdescribing(field, count):
    """A sharded checkpoint's manifest says something else of a tensor."""
    manifest = _saved(eager.ones((3, 3)), "sharded")[0]
    with safetensors.safe_open(manifest, "np") as file:
        notes = json.loads(file.metadata()["eager"])
    described = notes["sharded"]["a"]
    described[list(described)[field]] = count
    safetensors.numpy.save_file({"b": np.ones(2)}, manifest, {"eager": json.dumps(notes)})
    _loaded("sharded").numpy()


SCENES = [
    f"{wrap}({f.__name__})"
    for wrap in ("jitted", "compiled_at_once", "mapped")
    for f in (branching, counting, halving, sweeping, slicing, choosing)
]
SCENES += "backward_twice gradient_of setting hooking reloading resharding damaging misdescribing".split()

# SciPy

SCIPY_CASES = {case.name: case for case in CASES}


def function_of(name, package=scipy):
    """The function that a case is named for, or None."""
    return functools.reduce(lambda found, part: getattr(found, part, None), name.partition("-")[0].split("."), package)


def options_of(name):
    try:
        parameters = inspect.signature(function_of(name)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and p.name != "workers"]


class _Overriding(SimpleNamespace):
    """A module, but for the attributes that it is given."""

    def __getattr__(self, name):
        return getattr(self.module, name)


def scipy_case(make, name, arrays, options):
    """A row of scipy_cases.py, with some of its arrays replaced, and some arguments of the function that it calls."""
    case, package = SCIPY_CASES[name], scipy if xp is np else eager.scipy
    function, signature = function_of(name, package), options and inspect.signature(function_of(name))

    def overridden(*args, **kwargs):
        bound = signature.bind(*args, **kwargs)
        bound.arguments.update(options)
        return function(*bound.args, **bound.kwargs)

    def holding(module, first, *rest):
        return _Overriding(module=module, **{first: holding(getattr(module, first), *rest) if rest else overridden})

    package = holding(package, *name.partition("-")[0].split(".")) if options else package
    return case.call(package, *[arrays[k] if k in arrays else make(x) for k, x in enumerate(case.args)])
