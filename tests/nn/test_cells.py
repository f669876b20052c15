"""Cells: their parameters and names, their copies, and ensembles."""

import copy
import pickle

import numpy as np
import pytest
from devices import DEVICE

import eager
from eager import nn
from eager.testing import assert_allclose

X = np.random.default_rng(0).standard_normal((5, 3), "f4")


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.body = nn.SequentialCell(nn.Dense(3, 4), nn.Tanh(), nn.Dense(4, 2, has_bias=False))
        self.scale = eager.Parameter(np.float32(2), requires_grad=False)
        self.tied = self.body[0]

    def construct(self, x):
        return self.body(x) * self.scale


def test_parameters_come_once_in_order_and_named_by_their_paths():
    net, names = Net(), ["scale", "body.0.weight", "body.0.bias", "body.2.weight"]
    assert list(net.state_dict()) == names
    assert net.trainable_params() == net.get_parameters()[1:]
    assert [each.name for each in nn.SequentialCell(nn.Dense(1, 1)).get_parameters()] == ["0.weight", "0.bias"]
    assert {each.dtype for each in net.get_parameters()} == {np.dtype("f4")}
    assert "(2): Dense(in_channels=4, out_channels=2, has_bias=False" in repr(net)
    assert nn.ParameterTuple is eager.ParameterTuple


def test_a_cell_that_calls_itself_forever_raises():
    net = nn.Cell()
    net.construct = net
    with pytest.raises(RecursionError):
        net(X)


def test_set_train_reaches_every_cell():
    net = Net()
    cells = [each for _, each in net.cells_and_names()]
    assert len(cells) > 1 and not any(each.training for each in cells)
    assert net.set_train() is net and all(each.training for each in cells)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, *[lambda net, n=n: pickle.loads(pickle.dumps(net, n)) for n in (0, 5)]]
)
def test_a_copy_is_equal_independent_and_still_tied(duplicate):
    net = Net()
    twin, before = duplicate(net), net(X)
    net.scale += 1
    assert_allclose(twin(X), before, 0, 0)
    assert twin.tied is twin.body[0] and not twin.scale.requires_grad
    assert [each.name for each in twin.get_parameters()] == [each.name for each in net.get_parameters()]


def test_a_jitted_cell_follows_its_parameters_to_a_device():
    net = Net()
    forward, parameters = eager.jit(net), net.get_parameters()
    before = forward(eager.array(X))
    assert net.to_device(DEVICE).get_parameters() == parameters
    after = forward(eager.array(X, device=DEVICE))
    assert after.device == DEVICE
    assert_allclose(after, before, 1e-5, 1e-6)


def test_an_ensemble_is_its_members_and_trains_each():
    ensemble = nn.CellList([Net() for _ in range(3)])
    weights, own = ensemble.trainable_params(), np.stack([X, 2 * X, -X])

    def run(outputs):
        return eager.value_and_grad(lambda: eager.sin(outputs()).sum(), None, weights=weights)()

    assert_allclose(
        run(lambda: eager.vmap(ensemble)(own)),
        run(lambda: eager.stack([net(x) for net, x in zip(ensemble, own, strict=True)])),
        1e-4,
        1e-5,
    )


def test_an_ensemble_keeps_each_members_statistics():
    ensemble, x = nn.CellList([nn.BatchNorm2d(1) for _ in range(2)]).set_train(), eager.ones((2, 3, 1, 2, 2), "f4")
    x[1] *= 3
    eager.vmap(ensemble)(x)
    assert_allclose([each.moving_mean.item() for each in ensemble], [0.1, 0.3], 1e-5)


def test_members_that_differ_are_refused():
    with pytest.raises(ValueError, match="alike"):
        eager.vmap(nn.CellList([nn.Dense(3, 2), nn.Dense(3, 4)]), in_axes=None)(X)


@pytest.mark.parametrize(
    ("init", "deviation"),
    [
        (nn.Normal(0.5), 0.5),
        (nn.Uniform(3.0), 3**0.5),
        (nn.XavierNormal(), (2 / 500) ** 0.5),
        (nn.XavierUniform(), (2 / 500) ** 0.5),
        (nn.HeNormal(), 0.1),
        (nn.HeUniform(), 0.1),
    ],
)
def test_initializers_have_their_published_spread(init, deviation):
    eager.random.seed(0)
    assert_allclose(np.std(nn.Dense(200, 300, weight_init=init).weight.numpy()), deviation, 0.02)
