"""The random programs, run with kernels and as machine code. The two must give the same bits.

``python tests/generated_code.py --count 100000`` is the long run.
"""

import warnings
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import python_programs

import eager
import eager.numpy
from eager.ir.codegen import choosing, machine
from eager.ir.planning import tiers


@contextmanager
def with_code(wanted):
    """Machine code at once, for arrays of any size; or none. It gives the list of the code that is loaded."""
    loaded, load = [], machine.loaded
    settings = [
        (choosing, {"_LEAST_WORK": 0, "_LEAST_SIZE": 0}),
        (tiers, dict.fromkeys(["_PATIENCE", "_FOR_EACH_NODE", "_PATIENCE_WITH_A_STRANGER", "_MANY_RUNS"], 0)),
        (machine, {"loaded": lambda text: loaded.append(text) or load(text)}),
        (machine, {"obstacle": lambda: None if wanted else "the test wants none"}),
    ]
    with ExitStack() as stack:
        for module, values in settings:
            stack.enter_context(mock.patch.multiple(module, **values))
        yield loaded


def have_same_bits(first, second):
    """But for which NaN it is."""
    first, second = np.asarray(first), np.asarray(second)
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    if first.dtype.kind == "c":
        return have_same_bits(first.real, second.real) and have_same_bits(first.imag, second.imag)
    if first.dtype.kind == "f":
        first, second = (np.where(np.isnan(x), np.nan, x).astype(x.dtype) for x in (first, second))
    return first.tobytes() == second.tobytes()


def check_same(f, *args):
    """``jit(f)`` gives the same bits, and leaves the same in its arguments, either way. It returns them."""
    outcomes = []
    for wanted in (False, True):
        given = eager.tree_map(lambda x: eager.array(x) if isinstance(x, np.ndarray) else x, args)
        with with_code(wanted) as loaded:
            found = eager.jit(f, strict=True)(*given)
        assert bool(loaded) == wanted
        outcomes.append([np.asarray(x) for x in eager._core.trees.leaves((found, given)) if x is not None])
    for x, y in zip(*outcomes, strict=True):
        assert have_same_bits(x, y), (x, y)
    return outcomes[1]


def judged(text, seed):
    stacks = list(python_programs.STACKS)
    rng, stack = np.random.default_rng(seed), stacks[seed % len(stacks)]
    data = rng.uniform(-1.5, 1.5, (4, 4)), rng.uniform(-1.5, 1.5, 4), rng.integers(0, 5, 4)
    outcomes = []
    for wanted in (False, True):
        f = python_programs.STACKS[stack](python_programs.defined(text, eager.numpy)["f"])
        with with_code(wanted) as loaded, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                outcomes.append(python_programs.outcome(f, data, eager.array))
            except Exception as error:
                return f"{stack} raises {type(error).__name__}: {error}"
    first, second = outcomes
    if isinstance(first, type) or isinstance(second, type):
        agree = isinstance(first, type) and isinstance(second, type)  # examples may raise in another order
    else:
        agree = all(map(have_same_bits, first, second))
    return ("compiled" if loaded else "not compiled") if agree else f"{stack} gives other bits: {second} for {first}"


FINE = ("compiled", "not compiled")


if __name__ == "__main__":
    python_programs.main(__doc__, judged, FINE)
