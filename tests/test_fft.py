"""``eager.fft`` and ``numpy.fft`` on tensors, against NumPy and finite differences."""

import numpy as np
import pytest
from devices import DEVICE

import eager
from eager import distributed, fft
from eager.testing import assert_allclose, check_grads, check_vmap

ONE_AXIS = [{}, {"n": 3, "axis": 0, "norm": "ortho"}, {"n": 8, "norm": "forward"}, {"n": 1}, {"n": 11, "axis": -2}]
SEVERAL_AXES = [{}, {"s": (3, 7), "axes": (2, 0), "norm": "ortho"}, {"s": (-1, 4), "axes": (0, 1), "norm": "forward"}]
CALLS = [(name, options) for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for options in ONE_AXIS]
CALLS += [(name + "n", options) for name in ("fft", "ifft", "rfft", "irfft") for options in SEVERAL_AXES]
CALLS += [(name + "2", {}) for name in ("fft", "ifft", "rfft", "irfft")]
CALLS += [(name, options) for name in ("fftshift", "ifftshift") for options in ({}, {"axes": -1}, {"axes": (0, 2)})]


def signal(dtype):
    real, imaginary = 3 * np.random.default_rng(0).normal(size=(2, 4, 2, 5))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


@pytest.mark.parametrize(("name", "options"), CALLS)
def test_values_derivatives_and_batches(name, options):
    def f(x):
        return getattr(np.fft, name)(x, **options)

    for dtype in "ifd" if name.startswith(("rfft", "ihfft")) else "ifdFD":
        x = signal(dtype)
        found, expected = getattr(fft, name)(x, **options), f(x)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert_allclose(found, expected, *[1e-4 if dtype in "fF" else 1e-12] * 2)
        if dtype in "dD":
            check_grads(f, [x])
    check_vmap(f, [x])


def test_frequencies():
    for name in ("fftfreq", "rfftfreq"):
        for n in (1, 4, 5):
            assert getattr(fft, name)(n, d=0.3).tolist() == getattr(np.fft, name)(n, 0.3).tolist()
        assert getattr(fft, name)(4, dtype=np.float32).dtype == np.float32
        check_grads(getattr(fft, name), [5, 0.3])


def test_empty_signals():
    assert fft.rfft(np.ones((0, 4))).shape == (0, 3)
    assert fft.irfft(np.ones(0), 2).tolist() == [0, 0]
    assert eager.grad(lambda x: fft.fft(x, 3).real.sum())(np.ones(0)).shape == (0,)


def test_in_plans_on_a_device_and_sharded():
    step, x = eager.value_and_grad(lambda x: (fft.irfft(fft.rfft(x, 8), 8) ** 2).sum()), signal("f")
    mesh = distributed.ProcessMesh([0, 1])
    places = [distributed.shard_tensor(x, mesh, [distributed.Shard(axis)]) for axis in (0, 2)]
    for placed in (eager.array(x), eager.array(x, device=DEVICE), *places):
        for f in (step, eager.jit(step), eager.fuse(step)):
            value, gradient = f(placed)
            assert gradient.device == placed.device
            assert_allclose([value, gradient], [(x * x).sum(), 2 * x], 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "at least one point", lambda: fft.fft([1.0], 0)),
        (ValueError, "at least one point", lambda: fft.irfft([1.0])),
        (TypeError, "integer", lambda: fft.fft([1.0], 2.0)),
        (ValueError, "norm", lambda: fft.hfft([1.0, 2.0], norm="unit")),
        (TypeError, "real", lambda: fft.rfft([1j])),
        (np.exceptions.AxisError, "axis", lambda: fft.fft2([1.0])),
        (ValueError, "lengths", lambda: fft.fftn(np.eye(2), (2,), (0, 1))),
        (TypeError, "dtype", lambda: fft.fftfreq(4, dtype=int)),
    ],
)
def test_bad_input(error, message, call):
    with pytest.raises(error, match=message):
        call()
