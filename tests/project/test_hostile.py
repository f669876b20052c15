"""Whatever a public function is given, it raises or gives the right answer. hostile.py makes the random calls."""

import json
import os
import subprocess
import sys

import pytest
from helpers import run_script
from places import SUPPORT


def campaign(folder, *arguments, prelude=""):
    """The faults that hostile.py finds, and its counts for each target."""
    folder = folder / "files"
    folder.mkdir(exist_ok=True)
    limits = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":max_allocation_size_mb=1024"}
    # Each thread takes addresses, which are capped. With these, the calls are the same on any machine and in any run.
    limits |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POCL_MAX_PTHREAD_COUNT"], "1")
    limits |= {"MALLOC_ARENA_MAX": "1", "PYTHONHASHSEED": "0"}
    source = f"import sys; sys.path.insert(0, {str(SUPPORT)!r}); import hostile\n{prelude}\nhostile.main(*sys.argv[1:])"
    command = [sys.executable, "-c", source, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=os.environ | limits, stdout=subprocess.PIPE, check=True)
    records = [json.loads(line) for line in done.stdout.splitlines()]
    return [each["fault"] for each in records if "fault" in each], [each for each in records if "target" in each]


def test_hostile_arguments_raise_or_give_the_right_answer(tmp_path, full):
    faults, targets = campaign(tmp_path, *((1, 200) if full else (0, 10)))
    assert not faults, "\n".join(faults)
    cases = [each for each in targets if each["target"].startswith("scipy:")]  # of which a short run samples some
    targets = [each for each in targets if not each["target"].startswith("scipy:")]
    assert len(targets) > 900
    assert sum(each["worked"] > 0 for each in targets) > 0.95 * len(targets)
    assert sum(each["calls"] for each in cases) > 80 and sum(each["worked"] for each in cases) > 10
    assert sum(each["compared"] for each in targets) > 1200


def test_each_kind_of_fault_is_noticed_and_names_its_call(tmp_path):
    prelude = """
import os, time, eager
def spin(x):
    while True: pass
def trip(x):
    assert False
def slow(x, calls=[]):
    start = time.process_time()
    while not calls and time.process_time() < start + 0.5: pass
    calls.append(x)
hostile.SECONDS, hostile.PATIENCE = 0.4, 3
eager.sqrt = slow
eager.cos, eager.exp, eager.log, eager.sin = lambda x: os.abort(), spin, trip, eager.tan
"""
    faults, _ = campaign(tmp_path, 0, 8, r"^xp\.(cos|exp|log|sin|sqrt)$", prelude=prelude)
    for name, sign in {
        "cos": "ended the process",
        "exp": "hung",
        "log": "AssertionError",
        "sin": "NumPy gives",
    }.items():
        assert any(fault.startswith(f"xp.{name}(") and sign in fault for fault in faults), faults
    assert not any("sqrt" in fault for fault in faults), "a call that is only slow gets more time"


@pytest.mark.parametrize("length", [0, 1000])
def test_a_list_may_change_while_it_is_converted(length):
    run_script(f"""
        import sys; sys.path.insert(0, {str(SUPPORT)!r})
        import eager, numpy as np
        from hostile_arguments import meddling

        for convert in (eager.array, eager.asarray, eager.Tensor, eager.positive, eager.zeros(3).__add__):
            for rows in ([np.ones(3) for _ in range(50)], [np.ones(3), eager.ones(3)] * 25):
                assert convert(meddling(rows, {length})).tolist() == [[1, 1, 1]] * 50
    """)


def test_bincount_refuses_a_number_of_bins_that_overflows():
    run_script("""
        import eager, numpy as np, pytest

        for dtype in ("i8", "u8"):
            with pytest.raises(ValueError, match="too many"):
                np.bincount(eager.array([1, 2**63 - 1], dtype))
    """)


def test_a_seed_may_not_hold_itself():
    run_script("""
        import collections, eager, numpy as np, pytest

        endless, queue = [], collections.deque()
        endless.append(endless), queue.append(queue)
        for seed in (endless, [queue], np.ones((2, 2)).view(np.matrix)):
            with pytest.raises((TypeError, ValueError)):
                eager.random.default_rng(seed)
    """)
