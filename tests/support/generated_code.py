"""The random programs, run with kernels and as machine code. The two must give the same bits.

``python tests/support/generated_code.py --kind python --count 100000`` is a long run. The other kinds are ``nests``,
``loops`` and ``guarded``.
"""

import warnings
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import array_loops
import numpy as np
import programs
import python_programs
from guard_pages import guard_pages

import eager
import eager.numpy
from eager.backends.llvm import machine
from eager.codegen import choosing
from eager.planning import tiers


def _fail(warning):
    raise SystemError(warning)


@contextmanager
def with_code(wanted):
    """Machine code at once, for arrays of any size; or none. It gives the list of the code that is loaded."""
    loaded, load = [], machine.loaded
    settings = [
        (choosing, {"_LEAST_WORK": 0, "_LEAST_SIZE": 0}),
        (tiers, dict.fromkeys(["_PATIENCE", "_FOR_EACH_NODE", "_PATIENCE_WITH_A_STRANGER", "_MANY_RUNS"], 0)),
        (machine, {"loaded": lambda text: loaded.append(text) or load(text)}),
        (tiers, {"warn": _fail}),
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


def verdict_on(run):
    """``run()`` gives a list of arrays, or the type of an error. It returns a verdict and those."""
    outcomes = []
    for wanted in (True, False):
        with with_code(wanted) as loaded, warnings.catch_warnings(action="ignore"):
            try:
                outcomes.append(run())
            except Exception as error:
                return f"it raises {type(error).__name__}: {error}", None
        if wanted and not loaded:
            return "not compiled", outcomes[0]
    first, second = outcomes
    if isinstance(first, type) or isinstance(second, type):
        agree = isinstance(first, type) and isinstance(second, type)  # examples may raise in another order
    else:
        agree = all(map(have_same_bits, first, second))
    return "compiled" if agree else f"it gives other bits: {first} for {second}", first


def judged(text, seed):
    rng, stack = np.random.default_rng(seed), list(python_programs.STACKS.values())[seed % len(python_programs.STACKS)]
    data = rng.uniform(-1.5, 1.5, (4, 4)), rng.uniform(-1.5, 1.5, 4), rng.integers(0, 5, 4)

    def run():
        return python_programs.outcome(stack(python_programs.defined(text, eager.numpy)["f"]), data, eager.array)

    return verdict_on(run)[0]


def judged_loops(text, seed):
    verdict, found = verdict_on(partial(array_loops.ours, text, seed))
    if found is None or not array_loops.is_tame(wanted := array_loops.expected(text, seed)):
        return verdict
    if array_loops.agree(found, wanted):
        return verdict
    return f"it gives other numbers under {array_loops.stack_for(seed)}"


def judged_nest(seed):
    program = programs.generate(seed, programs.Recipe())

    def run():
        try:
            return programs.on_eager(program, programs.laid_out)
        except (programs.Refused, programs.Unstable) as error:
            return type(error)

    verdict = verdict_on(run)[0]
    return verdict if verdict in FINE else f"seed {seed}: {verdict}\n{program}"


def between_guard_pages(seed):
    with guard_pages(at_end=seed % 2):
        return KINDS[("loops", "loops", "python")[seed // 2 % 3]](seed)


FINE = ("compiled", "not compiled")
KINDS = {
    "python": partial(python_programs.run, judged=judged, fine=FINE),
    "nests": judged_nest,
    "loops": partial(python_programs.run, judged=judged_loops, fine=FINE, writer=array_loops.Writer),
    "guarded": between_guard_pages,
}


if __name__ == "__main__":
    python_programs.main(__doc__, KINDS, FINE)
