"""``x.flat`` of a tensor that is not in C order: NumPy's elements, at the cost of only those."""

import numpy as np
import pytest
from helpers import WRAPPINGS, sample

import eager
from eager._core import storage

KEYS = [5, -1, np.int8(-7), (3,), slice(70, 60, -4), slice(4, 4), [2, -2], np.array([[1], [90]], np.uint8), slice(None)]


@pytest.mark.parametrize("key", KEYS, ids=repr)
@pytest.mark.parametrize("wrapping", ["plain", "grad", "vmap", "jit"])
def test_reads_and_writes_reach_numpys_elements(key, wrapping):
    def program(x):
        x = x.copy()
        view = x.transpose(2, 0, 1)[::-1]
        read = view.flat[key]
        view.flat[key] = x[0, 0, :2] * 3 if read.ndim else x[0, 0, 0] * 3
        return x + read.sum()

    a = sample((4, 5, 6))
    np.testing.assert_allclose(WRAPPINGS[wrapping](program)(eager.array(a)).numpy(), program(a), 1e-13)


def test_a_mapped_position_reads_a_copy_and_writes():
    def program(x, i):
        x = x.copy()
        read = x.T.flat[i]
        x.T.flat[i] = 0
        return x + read

    a, positions = sample((2, 5, 7)), np.array([8, -3])
    np.testing.assert_array_equal(eager.vmap(program)(a, positions), list(map(program, a, positions)))


@pytest.mark.parametrize("key", [120, -121, [120], np.array([-121]), eager.array(120)], ids=repr)
def test_a_position_out_of_bounds_raises(key):
    flat = eager.zeros((4, 5, 6)).T.flat
    with pytest.raises(IndexError):
        flat[key]
    with pytest.raises(IndexError):
        flat[key] = 1


@pytest.mark.parametrize(
    "key", [int, np.int64, eager.array, lambda i: -i - 1, lambda i: [i], lambda i: slice(i, i + 2)]
)
@pytest.mark.parametrize("wrapping", ["plain", "grad", "jvp", "vmap"])
def test_a_loop_copies_the_tensor_a_fixed_number_of_times(key, wrapping):
    def program(x):
        y = x.copy()
        for i in range(100):
            y.T.flat[key(i)] = y.T.flat[key(i + 2)] * 2
        return y

    x = eager.ones((100, 100))
    before = storage.usage()[1]
    WRAPPINGS[wrapping](program)(x)
    assert 0 < storage.usage()[1] - before < 10 * x.nbytes
