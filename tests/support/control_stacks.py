"""Stacks of transforms that run a function of one example on a batch, and loops to try in them."""

import numpy as np
import pytest

import eager
from eager import grad, jit, vmap

BATCH = np.random.default_rng(5).uniform(-1.2, 1.2, (4, 8))
BATCH[:, 0] = [0.9, -0.4, 0.1, 0.55]


def looped(f):
    def run(*batches):
        found = [f(*each) for each in zip(*batches, strict=True)]
        return eager.tree_map(lambda *xs: eager.stack(list(map(eager.asarray, xs))), *found, dataclasses=True)

    return run


def total_of(f):
    return lambda batch: f(batch).sum()


VALUES = {"plain": looped, "jit": lambda f: looped(jit(f)), "vmap": vmap, "jit(vmap)": lambda f: jit(vmap(f))}
GRADIENTS = {
    "jit(grad)": lambda f: looped(jit(grad(f))),
    "grad(jit)": lambda f: looped(grad(jit(f))),
    "jit(jacfwd)": lambda f: looped(jit(eager.jacfwd(f))),
    "vmap(grad)": lambda f: vmap(grad(f)),
    "grad(vmap)": lambda f: grad(total_of(vmap(f))),
    "jit(vmap(grad))": lambda f: jit(vmap(grad(f))),
    "jit(grad(vmap))": lambda f: jit(grad(total_of(vmap(f)))),
}
values = pytest.mark.parametrize("each", VALUES.values(), ids=VALUES)
hiders = pytest.mark.parametrize("each", list(VALUES.values())[1:], ids=list(VALUES)[1:])
gradients = pytest.mark.parametrize("slopes", GRADIENTS.values(), ids=GRADIENTS)


def slope(f, x, step=1e-6):
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.array([(f(x + e) - f(x - e)) / (2 * step) for e in steps]).reshape(x.shape)


def trips(x):
    """3, -1, 0 and 2 for the examples of ``BATCH``."""
    return (x[0].real * 4).astype(int)


def repeated(form, m, x, step, init):
    """Some trips of ``step(carry)``, which only ``scan`` makes equally many of for each example."""
    if form == "scan":
        return m.scan(lambda carry, _: (step(carry), 0), init, length=3)[0]
    if form == "fori_loop":
        return m.fori_loop(-2, trips(x), lambda _, carry: step(carry), init)
    return m.while_loop(lambda c: c[0] < trips(x), lambda c: (c[0] + 1, step(c[1])), (-2, init))[1]


forms = pytest.mark.parametrize("form", ["while_loop", "fori_loop", "scan"])
