"""What the tests of the MindSpore face share."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eager
import eager.compat.mindspore as ms
from eager.compat.mindspore import Parameter, Tensor, _context, context, nn

MODES = [ms.GRAPH_MODE, ms.PYNATIVE_MODE]
rng = np.random.default_rng(0)
INTS, HALVES = np.array([1, 2], np.int32), np.array([1, 2], np.float16)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def close(found, expected, tolerance=1e-5):
    assert type(found) in (Tensor, Parameter)
    assert found.shape == np.shape(expected)
    assert_allclose(found.asnumpy(), expected, rtol=tolerance, atol=tolerance)


@pytest.fixture(autouse=True)
def _own_context():
    state = _context.snapshot()
    yield
    _context.restore(state)


@pytest.fixture(params=MODES, ids=["graph", "pynative"])
def mode(request):
    context.set_context(mode=request.param, enable_graph_kernel=True)
    return request.param


def use_gpu():
    if len(eager.devices()) < 2:
        pytest.skip("there is no OpenCL device")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        context.set_context(device_target="GPU")


class Lambda(nn.Cell):
    def __init__(self, f, **values):
        super().__init__()
        self.f = f
        for name, value in values.items():
            setattr(self, name, Parameter(value))

    def construct(self, *args):
        return self.f(self, *args)


class Net(nn.Cell):
    def __init__(self, a=0.5):
        super().__init__()
        self.dense = nn.Dense(3, 2)
        self.a = Parameter(Tensor(a), name="a")

    def construct(self, x):
        return self.dense(x) + self.a
