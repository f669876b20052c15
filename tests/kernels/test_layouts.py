"""Seeded shapes of up to five axes, most of them short, in any memory order: each kernel picks its loop by these."""

import math

import numpy as np
import pytest

import eager

WORK = """
    a + b; xp.where(a > 0, a, b); a ** 2; xp.clip(a, 0, 2); a.astype(bool); a.flatten(); xp.tile(a, 2)
    a.sum(axes); a.max(axes); a.any(axes); a.argmax(k); a.cumsum(k); xp.sort(a, axis=k)
    xp.argsort(a, axis=k, stable=True); xp.take(a, picks, axis=k); xp.roll(a, 1, axis=k)
    xp.concat([a, a], axis=k); xp.concat([a, c], axis=k); xp.stack([a, a], axis=k); xp.stack([a, c], axis=-1)
    xp.vecdot(a, c); a[..., None, :] @ c[..., None]; a[..., :2, None] @ c[..., None, :3]; a[..., :4, :] @ c.mT[..., :3]
"""


def shape_for(rng):
    shape = list(rng.choice([1, 2, 3, 3, 4, 9], rng.integers(2, 6)))
    long = rng.integers(len(shape))
    shape[long] *= max(3000 // math.prod(shape), 1)
    return shape


def pair_for(rng, shape, dtype):
    """A tensor and an ndarray of small whole numbers, which no order of summing rounds, laid out alike."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 2, -1], len(shape))
    order = order if rng.random() < 0.6 else np.sort(order)
    memory = rng.integers(-3, 4, (shape * abs(steps))[order]).astype(dtype)
    key = tuple(slice(None, None, step) for step in steps)
    return [x.transpose(np.argsort(order))[key] for x in (eager.array(memory), memory)]


@pytest.mark.parametrize("code", [code.strip() for line in WORK.strip().splitlines() for code in line.split(";")])
def test_results_are_numpys(code):
    rng = np.random.default_rng(list(code.encode()))
    for dtype in ["float64", "float32", "int64", "int32", "uint8"] * 8:
        shape = shape_for(rng)
        k = int(rng.integers(len(shape)))
        names = {
            "k": k,
            "axes": tuple({k, int(rng.integers(len(shape)))}),
            "picks": rng.integers(0, shape[k], shape[k]),
        }
        stretched = np.where(rng.random(len(shape)) < 0.4, 1, shape)
        pairs = [pair_for(rng, each, dtype) for each in (shape, stretched, shape)]
        found, wanted = (
            eval(code, {"xp": xp, "a": a, "b": b, "c": c, **names})
            for xp, a, b, c in zip((eager, np), *pairs, strict=True)
        )
        np.testing.assert_array_equal(found.numpy(), wanted, f"{shape} {names}", strict=True)
