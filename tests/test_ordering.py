"""Running totals and sorting, beyond what the operation table checks."""

import numpy as np
import pytest
from devices import DEVICE
from helpers import GRADIENTS, assert_same

import eager

each_device = pytest.mark.parametrize("device", ["cpu", DEVICE], ids=str)


@each_device
def test_sorting_is_stable_in_both_directions_with_nan_as_the_largest(device):
    a = np.float32([0.0, np.nan, -0.0, 2, 0.0, -np.inf, -0.0, 2] * 5)
    x = eager.array(a, device=device)
    keys = np.nan_to_num(a, nan=np.inf)
    for descending, order in [(False, keys.argsort(stable=True)), (True, (-keys).argsort(stable=True))]:
        assert_same(eager.argsort(x, descending=descending), order)
        assert eager.sort(x, descending=descending).numpy().tobytes() == a[order].tobytes()
    x[::2].sort()
    a[::2].sort()
    assert_same(x, a)


@each_device
def test_running_totals_can_start_with_the_identity(device):
    x = eager.array([[1, 2], [3, 4]], np.int8, device=device)
    assert_same(eager.cumulative_sum(x, axis=0, include_initial=True), np.array([[0, 0], [1, 2], [4, 6]]))
    assert eager.cumulative_prod(x[1], dtype="f4", include_initial=True).tolist() == [1, 3, 12]
    with pytest.raises(ValueError, match="name one"):
        eager.cumulative_sum(x)


@pytest.mark.parametrize("derive", GRADIENTS.values(), ids=GRADIENTS)
def test_the_gradient_of_a_running_product_is_exact_at_zeros(derive):
    assert derive(lambda x: x.cumprod().sum())(eager.array([2.0, 0.0, 3.0, 0.0])).tolist() == [1, 8, 0, 0]
