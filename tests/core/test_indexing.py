"""Indexing against NumPy, on random keys."""

import numpy as np
import pytest
from helpers import LAYOUTS, assert_same, sample

import eager
from eager.testing import check_grads, check_vmap


def random_key(rng, shape):
    parts, axis = [], 0
    while axis < len(shape) and rng.random() < 0.85:
        n, kind = shape[axis], rng.integers(9)
        if kind == 0:
            parts.append(int(rng.integers(-n - 1, n + 1)))
        elif kind in (1, 2):
            start, stop = (None if rng.random() < 0.4 else int(rng.integers(-5, 6)) for _ in range(2))
            parts.append(slice(start, stop, [None, 2, -1, -3][rng.integers(4)]))
        elif kind in (3, 4):
            indices = rng.integers(-n, max(n, 1), [(2,), (1,), (2, 1), (), (0,)][rng.integers(5)])
            parts.append(indices.tolist() if rng.random() < 0.3 else np.asarray(indices, np.int16))
        elif kind == 5:
            span = rng.integers(1, 3)
            parts.append(np.asarray(rng.random(shape[axis : axis + span]) < 0.5))
            axis += span - 1
        else:
            parts.append([None, ..., bool(rng.random() < 0.8)][kind - 6])
            axis -= 1
        axis += 1
    return parts[0] if len(parts) == 1 and rng.random() < 0.5 else tuple(parts)


def as_tensors(key):
    if isinstance(key, tuple):
        return tuple(map(as_tensors, key))
    return eager.array(key) if isinstance(key, np.ndarray) else key


@pytest.mark.parametrize("seed", range(8))
def test_reads_and_writes_match_numpy(seed):
    rng, layouts = np.random.default_rng(seed), list(LAYOUTS.values())
    for _ in range(600):
        shape = tuple(rng.integers(1, 5, rng.integers(5)).tolist())
        a = sample(shape, rng.choice(["i1", "f2", "f4", "f8", "c16"]))
        x, key = layouts[rng.integers(len(layouts))](a), random_key(rng, shape)
        ours = as_tensors(key) if rng.random() < 0.5 else key
        try:
            expected = a[key]
        except IndexError:
            with pytest.raises(IndexError):
                x[ours]
            continue
        assert_same(x[ours], expected)
        value = sample(expected.shape[rng.integers(expected.ndim + 1) :], a.dtype, seed=1)
        a[key] = x[ours] = value
        assert_same(x, a)


def test_large_selections_match_numpy():
    a, rng = sample((300, 40, 50), np.float32), np.random.default_rng(0)
    rows, cols = rng.integers(300, size=900), rng.integers(50, size=900)
    for key in (rows, np.s_[..., cols], np.s_[rows, :, cols], np.s_[:, cols % 40], a > 0):
        for layout in LAYOUTS.values():
            x, b = layout(a), a.copy()
            assert_same(x[key], a[key])
            x[key] = b[key] = sample(a[key].shape, np.float32, seed=1)
            assert_same(x, b)


def test_indices_can_be_mapped():
    x, index, values = sample((4, 3)), np.array([3, 0, 3]), sample((3, 3))

    def write(x, index, values):
        x[index] = values
        x[index[0], 1] += 2
        x[:, index % 3] *= values[0]
        return x[index[1]], x

    check_vmap(write, (x, index, values))
    check_vmap(eager.grad(lambda *args: (write(*args)[1] ** 2).sum(), (0, 2)), (x, index, values))
    check_grads(write, (x, index, values))


def test_a_mapped_mask_can_be_written_through_but_its_selection_is_no_result():
    def write(x):
        x[x < 0] = 0
        x[x[:, 0] > 1] = eager.arange(3.0)
        x[:, x[0] > 1] = -1
        return x

    check_vmap(write, (sample((4, 3)),))
    with pytest.raises(TypeError, match="length that depends on the data"):
        eager.vmap(lambda x: x[x > 0], strict=True)(eager.ones((2, 2)))


@pytest.mark.parametrize(
    "key", [1.0, "a", [0.5], np.ones(2), {}, 10**30, [10**30], (0, 0, 0), (..., ...), (None,) * 64]
)
def test_an_invalid_index_raises_index_error(key):
    with pytest.raises(IndexError):
        eager.ones((2, 2))[key]


def test_elements_keep_their_values_however_they_are_held():
    x = eager.arange(5.0)
    held = [x[0], x[1][None], np.asarray(x[2]), eager.Tensor(x[3]), x[4]]
    assert [each.item() for each in held] == [0, 1, 2, 3, 4]


def test_slices_take_tensors_and_extreme_steps():
    x = eager.arange(5)
    assert x[x[1] : x[4]].tolist() == [1, 2, 3]
    assert x[:: -(2**70)][:: 2**62].tolist() == [4]
    with pytest.raises(ValueError, match="zero"):
        x[::0]
