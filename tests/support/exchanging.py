"""What the tests of batch copies share."""

import faulthandler
import sys
import time

import numpy as np
import pytest

import eager
from eager import nn

write, read = nn.BatchWrite(), nn.BatchRead()

PATIENCE = 60  # seconds, after which something hangs
COUNT, SIZE = 5, 20_000
RUNNERS = {"plain": lambda f: f, "fuse": eager.fuse, "jit": eager.jit}
TARGETS = {
    "plain": lambda: [eager.Parameter(eager.zeros(SIZE)) for _ in range(COUNT)],
    "rows": lambda: list(eager.zeros((COUNT, SIZE))),
    "strided": lambda: [eager.zeros(2 * SIZE)[::-2] for _ in range(COUNT)],
    "numpy": lambda: [eager.asarray(np.zeros(SIZE)) for _ in range(COUNT)],
    "opencl": lambda: [eager.zeros(SIZE, device="opencl") for _ in range(COUNT)],
}
each_runner = pytest.mark.parametrize("run", RUNNERS.values(), ids=RUNNERS)


@pytest.fixture(autouse=True)
def no_hangs():
    faulthandler.dump_traceback_later(2 * PATIENCE, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def filled(number):
    return [eager.full(SIZE, float(number)) for _ in range(COUNT)]


def number_in(tensors):
    (number,) = np.unique([each.copy().numpy() for each in tensors])
    return number


def number_shared(shared):
    read(mine := filled(-1), shared)
    return number_in(mine)


def publish_steps(board, mine, enough):
    step = 0
    while not enough():
        step += 1
        for each in mine:
            each += 1
        assert write(board, mine) is True
    return step


def watch_steps(board, mine, versions=15):
    seen = [0]
    while len(seen) <= versions:
        assert read(mine, board) is True
        if (number := number_in(mine)) != seen[-1]:
            seen.append(number)
    assert seen == sorted(seen)
