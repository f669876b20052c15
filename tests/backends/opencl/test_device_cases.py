"""The tests of LRN, writes, indexing and graph mode once more, with an OpenCL device as the default."""

from functools import wraps

import numpy as np
import pytest
from core import test_indexing, test_writes
from devices import DEVICE, OTHER_VARIANT
from graph import test_graph
from graphs import modes
from helpers import LAYOUTS, sample
from kernels import test_lrn
from operations import lrn_formula
from planning import test_plans
from program_generator import Recipe
from program_statements import WITHOUT_SUMS
from programs import assert_programs_agree
from transforms import test_gradients, test_vmap

import eager
from eager.ops import lrn, lrn_grad
from eager.testing import assert_allclose

# Tests with these words in their names are about the CPU: memory shared with NumPy, the absence of Python calls,
# or counts of bytes that leave no room for a kernel's scratch.
ABOUT_THE_CPU = """shared_memory read_only_memory through_numpy shared_with_numpy no_python_call million snapshot
no_temporary buffers_are_reused"""
# These build too many programs, or pass only ndarrays. Shorter forms follow.
REPLACED = "caches_are_bounded long_region kernels_match large_selections"
# Each case of these builds programs of its own, so only one in so many runs without --full.
SAMPLED = {"conventions_at_kinks": 5, "a_loop_of_row_writes": 3}


def twin_of(test):
    return wraps(test)(lambda **arguments: test(**arguments))


for module in (test_lrn, test_writes, test_indexing, test_graph, test_plans, test_gradients, test_vmap):
    for name, test in vars(module).items():
        if name.lower().startswith("test") and not any(word in name for word in f"{ABOUT_THE_CPU} {REPLACED}".split()):
            for share in [share for word, share in SAMPLED.items() if word in name]:
                test = pytest.mark.sampled(share)(twin_of(test))  # a twin, or the CPU's would be marked
            globals()[f"{name}_{module.__name__.removeprefix('test_')}"] = test
del test


@pytest.fixture(autouse=True)
def on_the_device():
    with eager.default_device(DEVICE):
        yield


each_variant = pytest.mark.parametrize("device", [DEVICE, OTHER_VARIANT], ids=str)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("case", test_lrn.CASES, ids=lambda case: case["name"])
def test_results_match_the_reference_frameworks_on_the_device(case):
    with np.load(test_lrn.DATA / "lrn_reference.npz") as stored:
        arrays = {role: eager.array(stored[name]) for role, name in case["arrays"].items()}
    c, tolerances = case["canonical"], {"rtol": case["rtol"], "atol": case["atol"]}
    options = ((c["before"], c["after"]), c["bias"], c["coef"], c["beta"])
    assert_allclose(lrn(arrays["x"], *options, axis=c["axis"]), arrays["y"], **tolerances)
    if "dx" in arrays:
        assert_allclose(lrn_grad(arrays["dy"], arrays["x"], *options, axis=c["axis"]), arrays["dx"], **tolerances)


@each_variant
@pytest.mark.parametrize(
    ("dtype", "reach"),
    [(np.float32, (2, 2)), (np.float16, (0, 3)), (np.float64, (1, 0)), (np.float32, (7, 8))],
    ids=str,
)
def test_the_lrn_kernels_match_the_formula_on_any_axis_and_exponent(device, dtype, reach):
    x, dy = (sample((3, 37, 5, 7), dtype, seed) for seed in range(2))
    with eager.default_device(device):
        for axis, beta, layout in zip([0, 1, 2, 3, 1], [0.75, 0.5, 1.0, 0.6, -0.3], LAYOUTS.values(), strict=True):
            options, flat = (reach, 0.8, 0.9, beta), (*reach, 0.8, 0.9, beta, axis)
            assert_allclose(lrn(layout(x), *options, axis=axis), lrn_formula(x, *flat))
            assert_allclose(lrn_grad(dy, layout(x), *options, axis=axis), test_lrn.gradient_formula(dy, x, *flat))


@modes
def test_random_programs_give_the_same_bits_with_and_without_fusion(mode, full):
    recipe = Recipe(WITHOUT_SUMS, outermost=[(mode.__name__,)], length=12, depth=1, sizes=[40], dtypes=[["f4"]])
    tally = assert_programs_agree(recipe, range(40 if full else 2))
    assert tally.outcomes["to the bit"] == tally.outcomes["checked"]
