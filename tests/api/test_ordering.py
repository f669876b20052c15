"""Running totals and sorting, beyond what the operation table checks."""

from functools import partial

import numpy as np
import pytest
from devices import DEVICE
from helpers import GRADIENTS, assert_same

import eager
import eager.numpy as enp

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


@pytest.mark.parametrize("wrap", [lambda f: f, eager.jit, eager.vmap], ids=["plain", "jit", "vmap"])
@pytest.mark.parametrize(
    ("a", "order"),
    [
        (np.float32([0.0, np.nan, -0.0, 2, -np.inf, np.nan, 2]), [3, 6, 0, 2, 4, 1, 5]),
        (np.int8([0, -128, 127, 0]), [2, 0, 3, 1]),
        (np.uint64([0, 2**64 - 1, 1, 0]), [1, 2, 0, 3]),
        (np.array([False, True, False, True]), [1, 3, 0, 2]),
        (np.array([1 + 1j, complex(np.nan, 1), complex(1, np.nan), 2, complex(np.nan, 2), 1 + 2j]), [3, 5, 0, 2, 4, 1]),
    ],
    ids=lambda each: str(getattr(each, "dtype", "")),
)
def test_numpys_descending_sorts_are_stable_and_keep_nan_last(a, order, wrap):
    spellings = [enp]
    if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        assert np.argsort(a, descending=True, stable=True).tolist() == order
        spellings.append(np)
    for module in spellings:
        assert wrap(partial(module.argsort, descending=True))(eager.array([a])).tolist() == [order]
        assert_same(wrap(partial(module.sort, descending=True))(eager.array([a])), a[None, order])


def test_the_methods_sort_downwards_as_an_ndarrays_do():
    a = np.array([1, np.nan, 3])
    assert eager.jit(lambda a: a.argsort(descending=True))(a).tolist() == [2, 0, 1]
    x = eager.array(a)
    x.sort(descending=True)
    assert_same(x, a[[2, 0, 1]])


def test_numpys_descending_sort_carries_gradients_and_refuses_a_kind():
    slopes = eager.grad(lambda x: enp.sort(x, None, descending=True) @ np.arange(4.0))(eager.array([[1.0, 9], [5, 0]]))
    assert slopes.tolist() == [[2, 0], [1, 3]]
    for f in (enp.sort, enp.argsort):
        with pytest.raises(ValueError, match="kind and descending"):
            f(slopes, kind="stable", descending=True)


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
