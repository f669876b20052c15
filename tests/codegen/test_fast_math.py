"""``jit(f, fast_math=True)``: its functions stay within 4 units in the last place, and keep infinities and NaN."""

import numpy as np
import pytest
import scipy.special
from generated_code import with_code

import eager
import eager.special

EXACT = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "sin": np.sin, "cos": np.cos, "erf": scipy.special.erf}


def samples(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    every = rng.integers(0, 256, 100_000 * limits.bits // 8, np.uint8).view(dtype)
    ranges = [rng.uniform(-top, top, 100_000) for top in (1, 7, 110, 760, 2e6)]
    turns = np.arange(-600_000, 600_000, 13) * np.longdouble("1.57079632679489661923132169163975144")
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, limits.tiny, limits.smallest_subnormal, limits.max, 1.0]
    with np.errstate(invalid="ignore"):
        return np.concatenate([every, *ranges, turns, 1 + ranges[0] / 1e3, special]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", EXACT)
def test_a_function_is_within_four_units(name, dtype):
    x, ours = samples(dtype), getattr(eager.special if name == "erf" else eager, name)
    with with_code(True) as loaded:
        found = np.asarray(eager.jit(lambda x: ours(+x), fast_math=True)(eager.array(x)))
    assert loaded and ("call void" in loaded[0]) == (name in ("sin", "cos"))
    with np.errstate(all="ignore"):
        exact = EXACT[name](x.astype(float if name == "erf" else np.longdouble))
        rounded = exact.astype(dtype)
        errors = abs(found - exact) / np.spacing(abs(rounded))
    finite = np.isfinite(rounded) & (abs(rounded) < np.finfo(dtype).max)
    assert errors[finite].max() <= 4
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(found[x == 0]), np.signbit(rounded[x == 0]))


def test_it_reaches_mapped_loops_and_their_gradients():
    def kepler(mean):
        angle = mean
        while abs(angle - 0.5 * eager.sin(angle) - mean) > 1e-12:
            angle = mean + 0.5 * eager.sin(angle)
        return angle

    means = eager.linspace(0.1, 3, 40)
    found = [eager.jit(eager.vmap(eager.value_and_grad(kepler)), fast_math=flag)(means) for flag in (False, True)]
    eager.testing.assert_allclose(*found, 1e-10)


def test_the_flag_is_checked_and_pickled():
    with pytest.raises(TypeError, match="fast_math must be True or False"):
        eager.jit(eager.exp, fast_math=1)
    assert "fast_math" in repr(eager.jit(eager.exp, fast_math=True).__reduce_ex__(4))
