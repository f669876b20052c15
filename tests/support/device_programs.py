"""The random Python functions, mapped on the best device. They must give what a loop on the CPU gives.

Every other one is ``hurried``, and every third has the kernels' other variant.
``python tests/support/device_programs.py --count 1000`` is a long run. ``--kind loops`` draws loops over arrays.
"""

from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import array_loops
import python_programs

import eager
import eager.numpy
from eager.codegen import gathering

STACKS = ("jit(vmap)", "jit(vmap(grad))", "jit(grad(vmap))", "jit(vmap)", "jit(vmap(grad))")
FINE = (*python_programs.FINE, "one kernel")


def hurried(fuel=0):
    """A block in which a work-item has several examples, pauses at each trip of most loops, and runs out of room."""
    from eager.backends.opencl import examples

    pace = examples._Pace(1, fuel, fuel)
    return mock.patch.multiple(examples, _ON_A_CPU=pace, _ON_A_GPU=pace, _BETWEEN_PAUSES=64, _FIRST_STACKS=1)


def judged(text, seed):
    from devices import DEVICE, OTHER_VARIANT  # not before a long run has forked

    @contextmanager
    def on_the_device():
        pace = hurried() if seed % 2 else nullcontext()
        with eager.default_device(DEVICE if seed % 3 else OTHER_VARIANT), pace, run:
            yield

    if (verdict := python_programs.judged(text, seed, STACKS)) != "agrees":
        return verdict  # it would only build a kernel for each operation
    run = eager.profile()
    verdict = python_programs.judged(text, seed, STACKS, on_the_device)
    return "one kernel" if verdict == "agrees" and any(x.name == "one kernel" for x in run.events) else verdict


def judged_loops(text, seed):
    """Two examples with large arrays, which a work-item would not otherwise be given."""
    from devices import DEVICE, OTHER_VARIANT

    f, data = python_programs.defined(text, eager.numpy)["f"], array_loops.data_for(seed)
    f = array_loops.slopes(f) if seed % 4 < 2 else lambda *args, f=f: [f(*args)]
    if not array_loops.is_tame(wanted := array_loops.results(array_loops.twice(f, False), data)):
        return "unstable"
    pace, any_size = hurried(2**14) if seed % 2 else nullcontext(), mock.patch.object(gathering, "_SMALL", 2**20)
    with eager.default_device(DEVICE if seed % 3 else OTHER_VARIANT), pace, any_size, eager.profile() as run:
        found = array_loops.results(eager.jit(array_loops.twice(f, True)), data)
    if not array_loops.agree(found, wanted):
        return "it gives other numbers"
    return "one kernel" if any(x.name == "one kernel" for x in run.events) else "agrees"


run = partial(python_programs.run, judged=judged, fine=FINE)
KINDS = {
    "python": run,
    "loops": partial(python_programs.run, judged=judged_loops, fine=FINE, writer=array_loops.Writer),
}

if __name__ == "__main__":
    python_programs.main(__doc__, KINDS, FINE)
