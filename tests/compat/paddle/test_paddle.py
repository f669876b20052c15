"""The Paddle face: its conventions, its layers, sharding and static mode."""

import copy
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eager
from eager._core.dispatch import recorder
from eager.compat import paddle
from eager.compat.paddle import _context

nn, F, dist, static = paddle.nn, paddle.nn.functional, paddle.distributed, paddle.static
init = nn.initializer
MESH = dist.ProcessMesh([[0, 1], [2, 3]], dim_names=["x", "y"])

_rng = np.random.default_rng(0)
M, N, C = (_rng.normal(size=shape).astype(np.float32) for shape in [(2, 3), (3, 4), (2, 3, 4)])
I = np.array([2, 0], np.int32)  # noqa: E741


@pytest.fixture(autouse=True)
def fresh_state():
    state = _context.snapshot()
    paddle.seed(0)
    with static.program_guard(static.Program(), static.Program()):
        yield
    _context.restore(state)


@pytest.fixture
def run():
    paddle.enable_static()
    return lambda *values, **feed: static.Executor().run(feed=feed, fetch_list=list(values))


def f32(data):
    return np.asarray(data, np.float32)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


SURPRISES = -np.log(softmax(M))[[0, 1], I]

# An expression of the tensors m, n, c and i, and the array that Paddle gives for it.
RESULTS = {
    "paddle.to_tensor([1, 2.5])": f32([1, 2.5]),
    "paddle.to_tensor(np.ones(2))": np.ones(2),
    "paddle.to_tensor([m[0, 0], m[1, 1]])": M[[0, 1], [0, 1]],
    "paddle.to_tensor(3, 'float64')": np.array(3.0),
    "paddle.ones(shape=[2, 1])": f32([[1], [1]]),
    "paddle.zeros(0, 2)": np.zeros((0, 2), np.float32),
    "paddle.to_tensor([m.astype('float64')])": M[None].astype(float),
    "paddle.full([2], 7)": f32([7, 7]),
    "paddle.index_select(m, 1, i[1:])": M[:, :1],
    "m.gather(1, i[:, None])": M[[0, 1], I][:, None],
    "paddle.gather(m, dim=1, index=i[:, None])": M[[0, 1], I][:, None],
    "m.transpose(0, 1)": M.T,
    "c.permute(2, 0, 1)": C.transpose(2, 0, 1),
    "m.repeat(2, 1)": np.tile(M, (2, 1)),
    "m.view(3, 2)": M.reshape(3, 2),
    "m.take(i + 5, 'clip')": M.ravel()[[5, 5]],
    "paddle.scatter(n, i, n[:2])": N[[1, 1, 0]],
    "paddle.scatter(n, i * 0, n[1:], overwrite=False)": np.stack([N[1] + N[2], N[1], N[2]]),
    "m.sum(1, True)": M.sum(1, keepdims=True),
    "paddle.subtract(m, m, alpha=3)": -2 * M,
    "paddle.trace(paddle.stack([i, i]))": np.int32(2),
    "paddle.linalg.solve(m[:, :2], m)": np.linalg.solve(M[:, :2], M),
    "nn.Softmax(-1, 'name')(m)": softmax(M),
    "F.gelu(m, 'tanh') - F.gelu(m, True)": 0 * M,
    "paddle.full([], True)": np.array(True),
    "paddle.full_like(i, 5)": np.array([5, 5], np.int32),
    "paddle.zeros_like(m, paddle.bool)": np.zeros((2, 3), bool),
    "paddle.arange(5, 1, -2)": np.array([5, 3]),
    "paddle.arange(0, 1, 0.25)": f32([0, 0.25, 0.5, 0.75]),
    "paddle.linspace(0, 10, 4, 'int32')": np.array([0, 3, 6, 10], np.int32),
    "paddle.eye(2, 3)": np.eye(2, 3, dtype=np.float32),
    "paddle.randperm(4).sort()": np.arange(4),
    "i / 4": f32([0.5, 0]),
    "1.5 * i": f32([3, 0]),
    "i + paddle.to_tensor(1)": I + 1,
    "i + m[:, 0]": f32(I) + M[:, 0],
    "m + paddle.to_tensor(1, 'float64')": M + 1,
    "m + np.ones(3)": M + np.ones(3),
    "np.sqrt(4) * m": 2 * M,
    "m * 1j": M * np.complex64(1j),
    "(i > 1) + 1": np.array([2, 1]),
    "2 ** i - i // 2 % 3": 2**I - I // 2 % 3,
    "paddle.exp(i)": np.exp(f32(I)),
    "paddle.floor(i)": I,
    "paddle.rsqrt(abs(m))": abs(M) ** -0.5,
    "paddle.clip(i, 0.5, 1.5)": f32([1.5, 0.5]),
    "paddle.scale(m, 2, 1, bias_after_scale=False)": (M + 1) * 2,
    "paddle.where(m > 0, 1.0, 2.0)": f32(np.where(M > 0, 1, 2)),
    "i.sum()": np.array(2),
    "i.prod()": np.array(0, np.int32),
    "i.mean()": f32(1),
    "paddle.sum(m, ())": M.sum(),
    "m.sum(0, 'float64', True)": M.astype(float).sum(0, keepdims=True),
    "c.max(axis=[0, -1], keepdim=True)": C.max((0, 2), keepdims=True),
    "paddle.mean(m, dim=1)": M.mean(1),
    "m.var()": M.var(ddof=1),
    "m.std(1, unbiased=False)": M.std(1),
    "m.argmin(1, dtype='int32')": M.argmin(1).astype(np.int32),
    "m.cumsum()": M.cumsum(),
    "paddle.logsumexp(m, 1)": np.log(np.exp(M).sum(1)),
    "paddle.norm(c)": np.linalg.norm(C),
    "m.sort(descending=True)": -np.sort(-M),
    "paddle.topk(n, 2)[1]": np.argsort(-N)[:, :2],
    "paddle.matmul(n, m, transpose_x=True, transpose_y=True)": (M @ N).T,
    "paddle.dot(m, m)": (M * M).sum(1),
    "paddle.einsum('ij,jk->k', m, n)": (M @ N).sum(0),
    "c.reshape([0, -1])": C.reshape(2, 12),
    "c.transpose([2, 0, 1])": C.transpose(2, 0, 1),
    "c.transpose(0, 2)": C.swapaxes(0, 2),
    "c.reshape([1] + c.shape[:1] + [-1], 'named')": C.reshape(1, 2, 12),
    "c.flatten(1)": C.reshape(2, 12),
    "m.unsqueeze([2, 0]).squeeze([0, 1])": M[:, :, None],
    "m[0].expand([2, -1])": M[[0, 0]],
    "m.tile([2])": np.tile(M, 2),
    "paddle.concat([m, m], axis=-1)": np.hstack([M, M]),
    "paddle.split(c, [1, -1], 1)[1]": C[:, 1:],
    "paddle.chunk(c, 2, -1)[1]": C[..., 2:],
    "paddle.gather(n, i)": N[I],
    "paddle.slice(c, [1, 2], [1, -3], [100, -1])": C[:, 1:, -3:-1],
    "paddle.tril(n, 1)": np.tril(N, 1),
    "m[:, i]": M[:, I],
    "m.astype('int32').T": M.astype(np.int32).T,
    "F.linear(m, n, n[0])": M @ N + N[0],
    "F.softmax(m)": softmax(M),
    "F.leaky_relu(m, 0.1)": np.maximum(M, 0.1 * M),
    "F.one_hot(i, 3)": np.eye(3, dtype=np.float32)[I],
    "F.embedding(i, n, padding_idx=0)": N[I] * f32([[1], [0]]),
    "F.dropout(m, 0.25, training=False, mode='downscale_in_infer')": M * 0.75,
    "F.cross_entropy(m, i)": SURPRISES.mean(),
    "F.cross_entropy(m, i[:, None], reduction='none')": SURPRISES[:, None],
    "F.cross_entropy(m, i, ignore_index=0)": SURPRISES[0],
    "F.cross_entropy(m, i, paddle.arange(1.0, 4))": f32(np.average(SURPRISES, weights=[3, 1])),
    "F.avg_pool2d(paddle.ones([1, 1, 2, 2]), 3, 1, 1)": np.ones((1, 1, 2, 2), np.float32),
    "nn.MSELoss('sum')(m, m + 2)": f32(24),
    "nn.Flatten()(c)": C.reshape(2, 12),
    "nn.LayerNorm(3, 0.0)(m)": (M - M.mean(1, keepdims=True)) / M.std(1, keepdims=True),
    "nn.Linear(3, 4, init.Assign(N), init.Constant(2))(m)": M @ N + 2,
    "nn.Conv2D(2, 1, [3, 4], weight_attr=init.Constant(1))(c[None])": C.sum().reshape(1, 1, 1, 1),
}


def evaluated(expression):
    tensors = {name: paddle.to_tensor(data) for name, data in zip("mnci", (M, N, C, I), strict=True)}
    return eval(expression, globals() | tensors)


@pytest.mark.parametrize("expression", RESULTS)
def test_values_and_dtypes_are_paddles_in_both_modes(expression):
    wanted, found = RESULTS[expression], evaluated(expression)
    assert type(found) is paddle.Tensor
    paddle.enable_static()
    value = evaluated(expression)
    assert type(value) is paddle.pir.Value
    assert (value.shape, value.dtype) == (list(wanted.shape), wanted.dtype)
    for each in (found.numpy(), *static.Executor().run(fetch_list=[value])):
        assert (each.shape, each.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(each, wanted, rtol=1e-5, atol=1e-6)


ERRORS = {
    "m @ m": (ValueError, "matmul"),
    "m + n": (ValueError, "broadcast"),
    "m.reshape([4])": (ValueError, "reshape"),
    "paddle.split(m, 2, 1)": (ValueError, "cannot cut"),
    "paddle.topk(m, 4)": (ValueError, "cannot take"),
    "paddle.ones([-2])": (ValueError, "negative"),
    "paddle.rand([2], 'int32')": (TypeError, "floating"),
    "paddle.to_tensor(None)": (TypeError, "None"),
    "paddle.ones([1], 'float8_e5m2')": (NotImplementedError, "eager does not provide"),
    "paddle.sum(m, colour=1)": (TypeError, "eager does not provide"),
    "paddle.audio": (AttributeError, "eager does not provide paddle.audio"),
    "m.to_sparse_coo": (AttributeError, "eager does not provide"),
    "F.avg_pool2d(c[None], 2, divisor_override=3)": (NotImplementedError, "divisor_override"),
    "nn.Conv2D(1, 1, 1, padding_mode='reflect')": (NotImplementedError, "padding_mode"),
    "setattr(nn.Linear(2, 3), 'weight', m)": (TypeError, "set_value"),
    "paddle.scatter(m, 1, i[None], m)": (TypeError, "index must be"),
    "F.local_response_norm(m, 3)": (ValueError, "at least 3 axes"),
    "F.local_response_norm(c, 3, data_format='CHW')": (ValueError, "data_format"),
    "F.local_response_norm(c.astype('int32'), 3)": (TypeError, "floating"),
    "paddle.set_device('npu')": (NotImplementedError, 'set_device."cpu"'),
    "paddle.set_default_dtype('int32')": (TypeError, "float32"),
    "dist.shard_tensor(m, MESH, [dist.Shard(2)])": (ValueError, "out of range"),
    "dist.unshard_dtensor(m)": (ValueError, "not sharded"),
}


@pytest.mark.parametrize("expression", ERRORS)
def test_bad_input_raises_at_once_in_both_modes(expression):
    kind, message = ERRORS[expression]
    for switch in (paddle.disable_static, paddle.enable_static):
        switch()
        with pytest.raises(kind, match=message):
            evaluated(expression)
        assert recorder() is None


def test_the_default_dtype_reaches_creation_promotion_and_layers():
    state = _context.snapshot()
    paddle.set_default_dtype("float64")
    made = [paddle.ones([1]), paddle.to_tensor(0.1), paddle.randn([1]), paddle.arange(2) / 2, nn.Linear(1, 1).weight]
    assert {each.dtype for each in made} == {paddle.float64}
    assert made[1].item() == 0.1
    _context.restore(state)
    assert paddle.get_default_dtype() == "float32"


def test_random_draws_follow_the_seed_and_their_distributions():
    first = paddle.rand([5]).numpy()
    assert not np.array_equal(first, paddle.rand([5]).numpy())
    paddle.seed(0)
    assert_array_equal(first, paddle.rand([5]))
    shape = [100, 200]
    drawn = [
        (paddle.uniform(shape, min=-1, max=3), 1, 4 / 12**0.5),
        (paddle.normal(2.0, 3.0, shape), 2, 3),
        (paddle.randint(2, 4, shape), 2.5, 0.5),
        (paddle.create_parameter(shape, "float32"), 0, (2 / 300) ** 0.5),
        (paddle.create_parameter(shape, "float32", attr=init.KaimingNormal()), 0, (2 / 100) ** 0.5),
        (paddle.create_parameter(shape, "float32", is_bias=True), 0, 0),
    ]
    for x, mean, deviation in drawn:
        assert_allclose([x.numpy().mean(), x.numpy().std()], [mean, deviation], atol=0.03 * deviation)


def test_item_assignment_and_views_write_through_but_augmented_assignment_rebinds():
    source = np.zeros((2, 2), np.float32)
    x = paddle.to_tensor(source)
    x[0] = 1
    x.reshape([-1])[3] = 5
    x[1].add_(1)
    y = x
    y += 100
    x.split(2)[0][0] = x.unstack()[1][0] = -1
    assert x.tolist() == [[1, 1], [1, 6]]
    assert not source.any()
    w = same = paddle.create_parameter([2], "float32", is_bias=True)
    w -= 1
    assert w is same
    with pytest.raises(ValueError, match="cannot write float64"):
        w.set_value(np.ones(2))
    assert w.tolist() == [-1, -1]
    w.data = w.data * 2
    w.data[0] = 0
    assert w.tolist() == [0, -2]


def test_the_gradient_mode_is_set_by_a_call_a_block_or_a_decorator():
    state, enabled = _context.snapshot(), paddle.is_grad_enabled
    assert (paddle.set_grad_enabled(False)(enabled)(), enabled()) == (False, True)
    with paddle.set_grad_enabled(False):
        assert (enabled(), paddle.enable_grad()(enabled)()) == (False, True)
    assert enabled()
    paddle.set_grad_enabled(False)
    assert nn.Linear(3, 1)(paddle.to_tensor(M)).stop_gradient
    _context.restore(state)
    assert enabled()


def test_face_tensors_are_eager_tensors_to_eager_numpy_pickle_and_copy():
    x = paddle.to_tensor(M, stop_gradient=False)
    assert isinstance(x, eager.Tensor)
    assert isinstance(eager.ones(1), paddle.Tensor)
    assert not isinstance(M, paddle.Tensor)
    assert not isinstance(x, paddle.base.framework.EagerParamBase)
    assert_allclose(eager.ops.softmax(x), softmax(M), rtol=1e-5)
    assert_allclose([eager.var(x), np.var(x), x.var(ddof=0)], M.var(), rtol=1e-5)
    assert x.sum(1, keepdims=True).shape == [2, 1]
    assert type(np.concatenate([x, M])) is paddle.Tensor
    for twin in (pickle.loads(pickle.dumps(x)), copy.copy(x), copy.deepcopy(x)):
        assert (type(twin), twin.stop_gradient) == (paddle.Tensor, False)
        twin[0] = 0
        assert_array_equal(twin[1], M[1])
    assert_array_equal(x, M)
    assert str(x[0, :1].round(1)) == (
        "Tensor(shape=[1], dtype=float32, place=Place(cpu), stop_gradient=False,\n       [0.1])"
    )


def test_transforms_follow_paddles_functions_and_its_ways_to_stop_a_gradient():
    def loss(x):
        cut, free = paddle.exp(x), paddle.square(x)
        cut.stop_gradient = True
        with paddle.no_grad():
            hidden = paddle.sin(x)
        return (free + cut + hidden + paddle.to_tensor(x).detach() + paddle.to_tensor(x)).sum()

    x = paddle.to_tensor(M)
    assert_allclose(eager.grad(loss)(x), 2 * M + 1, rtol=1e-6)
    assert_allclose(eager.vmap(lambda row: paddle.var(row))(x), M.var(1, ddof=1), rtol=1e-5)
    assert_allclose(eager.jit(lambda x: x.unsqueeze(0).mean(1, True))(x), M.mean(0)[None, None], rtol=1e-6)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Dropout(0.5))
        self.heads = nn.LayerList([nn.Linear(4, 2, bias_attr=False)])
        self.gain = self.create_parameter([1], paddle.ParamAttr("gain", init.Constant(2), trainable=False))
        self.register_buffer("offset", paddle.ones([2]))

    def forward(self, x):
        return self.heads[0](self.body(x.flatten(1))) * self.gain + self.offset


def by_hand(x, first, bias, second):
    return np.tanh(x @ first + bias) @ second * 2 + 1


def test_a_layer_lists_its_parts_in_paddles_order_and_keeps_their_names():
    net = Net()
    paths = ["gain", "body.0.weight", "body.0.bias", "heads.0.weight"]
    assert [path for path, _ in net.named_parameters()] == paths
    assert list(net.state_dict()) == ["gain", "offset", *paths[1:]]
    assert [path for path, _ in net.named_sublayers()] == ["body", "body.0", "body.1", "body.2", "heads", "heads.0"]
    linear = net.body[0]
    assert [each.name for each in linear.parameters()] == [f"{linear.full_name()}.{end}" for end in ("w_0", "b_0")]
    assert (linear.weight.shape, net.gain.name, net.gain.stop_gradient) == ([3, 4], "gain", True)
    assert net.training
    assert not net.eval().body[2].training
    assert_allclose(net(paddle.to_tensor(M)), by_hand(M, *map(np.asarray, net.parameters()[1:])), rtol=1e-5)


def test_state_is_loaded_whole_or_not_at_all_and_survives_copies():
    net, other, x = Net().eval(), Net().eval(), paddle.to_tensor(M)
    before = other(x).numpy()
    with pytest.raises(ValueError, match="cannot write"):
        other.set_state_dict({**net.state_dict(), "heads.0.weight": N})
    assert_array_equal(other(x), before)
    assert other.set_state_dict({**net.state_dict(), "extra": N}) == ([], ["extra"])
    for twin in (other, copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert_array_equal(twin(x), net(x))
        assert twin.body[0].weight is not net.body[0].weight


def test_eager_differentiates_and_trains_a_layer():
    layer, x = nn.Linear(3, 4), paddle.to_tensor(M)
    weight = layer.weight.numpy()
    gradient = eager.grad(lambda: layer(x).square().sum(), None, weights=layer.parameters())
    eager.optim.SGD(layer.parameters(), 0.1)(gradient())
    assert_allclose(layer.weight, weight - 0.2 * M.T @ (M @ weight), atol=1e-6)
    assert_allclose(layer.bias, -0.2 * (M @ weight).sum(0), atol=1e-6)


@pytest.mark.parametrize("size", [1, 2, 3, 9])
@pytest.mark.parametrize("data_format", ["NCL", "NLC", "NCHW", "NHWC", "NCDHW", "NDHWC"])
def test_local_response_norm_in_every_format(data_format, size):
    x = np.random.default_rng(size).normal(size=(2, 5, 3, 4, 2)[: len(data_format)])
    squares = np.moveaxis(x, data_format.index("C"), 0) ** 2
    sums = [squares[max(c - size // 2, 0) : c + (size + 1) // 2].sum(0) for c in range(len(squares))]
    wanted = x * (1.5 + 0.7 / size * np.stack(sums, data_format.index("C"))) ** -0.6
    assert_allclose(F.local_response_norm(paddle.to_tensor(x), size, 0.7, 0.6, 1.5, data_format), wanted)
    assert_allclose(nn.LocalResponseNorm(size, 0.7, 0.6, 1.5, data_format)(paddle.to_tensor(x)), wanted)


def test_a_sharded_tensor_holds_the_right_pieces_and_stays_paddles():
    x = dist.shard_tensor(N.tolist(), MESH, [dist.Shard(0)])
    assert (type(x), x.dtype, x.placements) == (paddle.Tensor, paddle.float32, [dist.Shard(0), dist.Replicate()])
    assert x._local_shape == [2, 4]
    assert_array_equal(x._local_value(), N[:2])
    assert_array_equal(x._local_value(3), N[2:])
    assert (x * 2).placements == paddle.rand_like(x).placements == x.placements
    assert x.sum(0).placements[0] == dist.Partial(dist.ReduceType.kRedSum)
    assert_array_equal(dist.reshard(x, MESH, [dist.Replicate(), dist.Shard(1)])._local_value(1), N[:, 2:])
    assert dist.unshard_dtensor(x).placements is None
    assert_array_equal(dist.dtensor_from_local(paddle.to_tensor(M), MESH, [dist.Shard(1)]), np.hstack([M, M]))
    assert "process_mesh={shape: [2, 2], process_ids: [0,1,2,3], dim_names: [x,y]}, placements=[Shard(dim=0)" in str(x)
    paddle.seed(0)
    whole = paddle.randn([5, 3]).numpy()
    paddle.seed(0)
    assert_array_equal(dist.dtensor_from_fn(paddle.randn, MESH, [dist.Shard(0)], shape=[5, 3]), whole)


@pytest.mark.parametrize("is_static", [False, True])
def test_shard_layer_splits_what_it_is_told_to_and_replicates_the_rest(is_static):
    def split(name, layer, mesh):
        seen.append(name)
        if name == "0":
            layer.weight = dist.shard_tensor(layer.weight, mesh, [dist.Shard(1)])

    if is_static:
        paddle.enable_static()
    seen, net = [], nn.Sequential(nn.Linear(3, 4, init.Assign(N), init.Constant(1)))
    names = [f"{each.name}.dist" for each in net.parameters()]
    assert dist.shard_layer(net, MESH, split, output_fn=lambda y, mesh: dist.unshard_dtensor(y)) is net
    assert seen == ["", "0"]
    assert [each.name for each in net.parameters()] == names
    assert [each.placements[0] for each in net.parameters()] == [dist.Shard(1), dist.Replicate()]
    y = net(paddle.to_tensor(M))
    assert not y.is_dist()
    assert_allclose(static.Executor().run(fetch_list=[y])[0] if is_static else y, M @ N + 1, rtol=1e-5)


def test_static_mode_computes_only_what_is_fetched(run):
    with eager.profile() as recording:
        huge = [paddle.ones([2**19, 2**19]) * 2, paddle.randn([2**38]), paddle.arange(2**40), paddle.eye(2**19)]
        huge += [nn.Linear(2**19, 2**19)(huge[0]), dist.dtensor_from_fn(paddle.ones, MESH, [dist.Shard(0)], [2**38])]
        huge.append(huge[0].tril())
    assert not recording.events
    assert huge[4].shape == [2**19, 2**19]
    assert_array_equal(run(paddle.ones([2]) + 1), [[2, 2]])
    assert eager.ones(2).sum().item() == 2
    with paddle.base.dygraph.guard():
        assert paddle.ones([1]).item() == 1
    assert not paddle.in_dynamic_mode()
    assert not isinstance(huge[0], paddle.Tensor)
    for read in (lambda x: x.numpy(), bool, np.asarray, eager.exp):
        with pytest.raises(TypeError, match="has no data"):
            read(huge[0])


def test_unknown_lengths_are_followed_and_fed(run):
    x = static.data("x", [None, 3])
    values = [x @ N, x.reshape([-1]), x.mean(0), paddle.concat([x, x], 1), x[:2], x + M, x.reshape([3, 2])]
    assert [each.shape for each in values] == [[-1, 4], [-1], [3], [-1, 6], [-1, 3], [2, 3], [3, 2]]
    free = static.data("free", [None, None], lod_level=0)
    assert [each.shape for each in (free @ N, paddle.concat([free, M]), x.squeeze())] == [[-1, 4], [-1, 3], [-1, 3]]
    for fed in (M, N.T):
        for found, wanted in zip(run(*values[:3], x=fed), [fed @ N, fed.ravel(), fed.mean(0)], strict=True):
            assert_allclose(found, wanted, rtol=1e-5)
    with pytest.raises(ValueError, match=r"\[-1, 3\]"):
        x @ M
    for feed in ({}, {"x": N}, {"x": M.astype(float)}, {"x": M, "typo": M}):
        with pytest.raises(ValueError, match=r"Executor\.run"):
            run(values[0], **feed)


def test_a_recording_keeps_the_constants_dtype_and_order_of_writes_that_it_saw(run):
    constant = M.copy()
    x = paddle.to_tensor(constant)
    before = x + 0
    x[0] = 7
    ones = paddle.ones([1])
    constant[:] = 0
    paddle.set_default_dtype("float64")
    old, new, one = run(before, x, ones.name)
    assert_array_equal(old, M)
    assert_array_equal(new, [[7, 7, 7], M[1]])
    assert one.dtype == np.float32


def test_static_parameters_last_between_runs_and_draws_do_not(run):
    main, startup, executor = static.Program(), static.Program(), static.Executor(paddle.CPUPlace())
    with static.program_guard(main, startup):
        net = Net()
        y, noise = net(static.data("x", [-1, 3])), paddle.rand([4])
        twice = noise + noise
    assert static.default_main_program() is not main
    assert executor.run(startup) == []
    first, second = (executor.run(main, fetch_list=[noise, twice, *net.parameters()[1:]]) for _ in range(2))
    assert_array_equal(first[1], 2 * first[0])
    assert not np.array_equal(first[0], second[0])
    assert_array_equal(first[2], second[2])
    (found,) = executor.run(main.clone(for_test=True), {"x": M}, [y])
    assert_allclose(found, by_hand(M, *first[2:]), rtol=1e-5)
    net.gain.set_value(f32([0]))
    assert_array_equal(executor.run(main, {"x": M}, [y]), np.ones((1, 2, 2)))
    executor.run(startup)
    assert executor.run(main, fetch_list=[net.gain]) == [2]
    with pytest.raises(ValueError, match="another program"):
        executor.run(startup, fetch_list=[noise])


def test_static_values_know_their_sharding(run):
    x = dist.shard_tensor(static.data("x", [None, 4]), MESH, [dist.Replicate(), dist.Shard(0)])
    assert (x * 2).dist_attr() == dist.DistAttr(MESH, ["y", None])
    assert x.T.dist_attr().dims_mapping == [-1, 1]
    assert paddle.ones([1]).dist_attr() is None
    assert_allclose(run(x.sum(0), x=N)[0], N.sum(0), rtol=1e-6)


@pytest.mark.skipif(len(eager.devices()) < 2, reason="needs an OpenCL device")
def test_the_gpu_is_an_opencl_device():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*which is no GPU")
        paddle.set_device("gpu")
    x = paddle.to_tensor(M) + np.float32(1)
    assert (x.device, x.place, paddle.get_device()) == ("opencl:0", paddle.CUDAPlace(0), "gpu:0")
    assert x.cpu().place == paddle.CPUPlace()
    paddle.set_device("cpu")
    paddle.enable_static()
    y = static.data("x", [2, 3]) + 1
    (found,) = static.Executor(paddle.CUDAPlace(0)).run(feed={"x": M}, fetch_list=[y], return_numpy=False)
    assert found.device == "opencl:0"
    assert_array_equal([x.numpy(), found.numpy()], [M + 1, M + 1])
