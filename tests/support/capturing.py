"""Checks of a function with control flow against a plain loop over its examples.

The functions use ``eager.numpy``, which is NumPy itself on ndarrays outside a transform.
"""

import numpy as np

import eager
from eager import grad, jit, vmap


def parts(result):
    return list(result) if isinstance(result, (tuple, list)) else [result]


def by_loop(f, *batches, convert=np.array):
    """Each of the results of ``f``, stacked over the examples; then what it has left in its arguments."""
    batches = [convert(each) for each in batches]
    rows = [[np.array(x) for x in parts(f(*example))] for example in zip(*batches, strict=True)]
    return [*map(np.stack, zip(*rows, strict=True)), *map(np.asarray, batches)]


def by_batch(f, *batches):
    batches = [eager.array(each) for each in batches]
    return [np.asarray(x) for x in (*parts(f(*batches)), *batches)]


def assert_alike(found, expected, tolerance=1e-11):
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x, y, tolerance, tolerance, strict=True)


def check_values(f, *batches, strict=True, tolerance=1e-11):
    expected = by_loop(f, *batches)
    mapped, jitted = vmap(f, strict=strict), jit(f, strict=strict)
    for each in (mapped, mapped, jit(mapped, strict=strict), vmap(jitted, strict=strict)):
        assert_alike(by_batch(each, *batches), expected, tolerance)
    assert_alike(by_loop(jitted, *batches, convert=eager.array), expected, tolerance)


def differences(f, *batches, step=1e-6):
    """The slopes of a scalar function in its first argument, for each example."""
    first = np.array(batches[0], float)
    found = np.zeros_like(first)
    for index in np.ndindex(first.shape[1:]):
        nudge = np.zeros_like(first)
        nudge[(slice(None), *index)] = step
        up, down = (by_loop(f, first + each, *batches[1:])[0] for each in (nudge, -nudge))
        found[(slice(None), *index)] = (up - down) / (2 * step)
    return found


def check_slopes(f, *batches, tolerance=1e-6):
    expected = [differences(f, *batches)]
    assert_alike(by_loop(grad(f), *batches, convert=eager.array)[:1], expected, tolerance)
    of_sum = grad(lambda *args: vmap(f, strict=True)(*args).sum())
    for each in (vmap(grad(f), strict=True), jit(vmap(grad(f)), strict=True), of_sum):
        assert_alike(by_batch(each, *batches)[:1], expected, tolerance)
    assert_alike(by_loop(jit(grad(f), strict=True), *batches, convert=eager.array)[:1], expected, tolerance)


def cases(table):
    """A decorator that lists functions in ``table``."""

    def listed(f):
        table.append(f)
        return f

    return listed
