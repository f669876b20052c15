"""What the tests of graph mode share."""

import pytest

import eager
from eager._core import storage

modes = pytest.mark.parametrize("mode", [eager.fuse, eager.jit], ids=["fuse", "jit"])


def kernels(f, *args):
    with eager.profile() as run:
        f(*args)
    return [event.name for event in run.events]


def allocated(f, *args):
    before = storage.usage()[1]
    f(*args)
    return storage.usage()[1] - before
