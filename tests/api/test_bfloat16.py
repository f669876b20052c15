"""bfloat16: every operation gives float32's result, rounded once, under each transform and on a device."""

import pickle
import re
import tracemalloc
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import run_script
from ml_dtypes import bfloat16

import eager
from eager import nn, ops, optim
from eager._core import pool
from eager.primitives import elementwise
from eager.testing import assert_allclose, check_grads

EVERY = np.arange(1 << 16, dtype=np.uint16).view(bfloat16)
DEVICES = ["cpu", "opencl"]


def drawn(*shape, seed=0, dtype=bfloat16):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def assert_same(found, expected):
    assert found.dtype == expected.dtype
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(found.numpy().astype(float), np.asarray(expected).astype(float))


def test_it_costs_nothing_until_it_is_used():
    run_script("""
        import sys, eager
        assert (eager.ones(2, "f2") + 1).sum() == 4 and "ml_dtypes" not in sys.modules
        assert eager.ones(2, "bfloat16").dtype == eager.bfloat16
    """)


def test_the_source_asks_for_categories_by_name():
    sources = [*Path(eager.__file__).parent.rglob("*.py")]
    assert sources and not [path for path in sources if re.search(r"dtype\)?\.kind\b", path.read_text())]


@pytest.mark.parametrize("device", DEVICES)
def test_conversions_round_once_to_the_nearest_even(device):
    with np.errstate(all="ignore"):
        singles = EVERY.astype("f4")
        assert_same(eager.array(EVERY, device=device).astype("f4"), singles)
        for low in (0x7FFF, 0x8000, 0x8001):
            x = (singles.view("u4") | low).view("f4")
            assert_same(
                eager.array(x, device=device).astype(bfloat16),
                torch.tensor(x).bfloat16().float().numpy().astype(bfloat16),
            )
    for above_a_tie, nearest in ((1 + 2.0**-8 + 2.0**-40, 1 + 2.0**-7), (2**40 + 2**32 + 1, 2**40 + 2**33)):
        assert eager.array([above_a_tie], device=device).astype(bfloat16)[0].item() == nearest


@pytest.mark.parametrize("name", [name for name in elementwise.__all__ if hasattr(getattr(eager, name), "ufunc")])
def test_each_elementwise_function_is_float32s_rounded(name):
    f = getattr(eager, name)
    given = [EVERY[::7], EVERY[::7][::-1]][: f.ufunc.nin]
    try:
        expected = f(*[eager.array(x).astype("f4") for x in given])
    except TypeError:
        with pytest.raises(TypeError):
            f(*map(eager.array, given))
        return
    with np.errstate(all="ignore"):
        expected = np.nextafter(*given) if name == "nextafter" else expected.numpy()
        assert_same(f(*map(eager.array, given)), expected.astype(bfloat16) if expected.dtype == "f4" else expected)


@pytest.mark.parametrize("other", [True, 3, 0.1, 1j, *[np.ones(2, each) for each in "?bBhiqefdF"]], ids=repr)
def test_promotion_is_numpys(other):
    x = np.array([0.1, 7], bfloat16)
    for f in (np.multiply, np.equal):
        found, expected = f(eager.array(x), other), f(x, other)
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found.numpy().astype(complex), expected.astype(complex), 1e-6)


def test_three_operands_promote_in_any_order():
    assert {eager.result_type(*each) for each in permutations([bool, bfloat16, 0])} == {np.dtype(bfloat16)}
    assert {eager.result_type(*each) for each in permutations([np.float16, bfloat16, 1.0])} == {np.dtype("f4")}


def written(x):
    y = x.copy()
    y[1:, ::2] += x[:-1, 1::2]
    y[y > 1] = 0.5
    y[[0, 2]] = x[[1, 1]]
    return y


OPERATIONS = {
    "sum": lambda x: x.sum(0),
    "mean": lambda x: x.mean(),
    "var": lambda x: x.var(1),
    "prod": lambda x: x.prod(0),
    "max": lambda x: x.max(1),
    "cumsum": lambda x: x.cumsum(1),
    "sort": lambda x: eager.sort(x, axis=1),
    "picked": lambda x: eager.take_along_axis(x, eager.argsort(x, axis=1), axis=1)[:, x[0].argmax()],
    "norm": lambda x: eager.linalg.vector_norm(x),
    "matmul": lambda x: x @ x.T,
    "einsum": lambda x: np.einsum("ij,ik->jk", x, x),
    "joined": lambda x: eager.concat([x, eager.where(x > 0, x, 0), x.clip(-1, 1)]),
    "written": written,
    "gelu": ops.gelu,
    "elu": ops.elu,
    "erf": eager.special.erf,
    "logsumexp": eager.special.logsumexp,
    "softmax": ops.softmax,
    "layer_norm": lambda x: ops.layer_norm(x, 6, x[0], x[1]),
    "rms_norm": lambda x: ops.rms_norm(x, 6, x[0]),
    "lrn": lambda x: ops.lrn(x, 1),
    "conv": lambda x: ops.conv2d(x[None], x[None, None, :2, :2], padding=1),
    "pool": lambda x: ops.max_pool2d(x[None], 2),
    "attention": lambda x: ops.scaled_dot_product_attention(x, x, x, is_causal=True),
    "cross_entropy": lambda x: ops.cross_entropy(x, np.arange(4)),
    "embedding": lambda x: ops.embedding(np.array([1, 1, 3]), x),
    "loop": lambda x: eager.scan(lambda total, row: (total * row + 1, total), x[0], x)[1],
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", OPERATIONS)
def test_values_and_gradients_are_float32s_under_every_transform(name, device):
    f, x = OPERATIONS[name], eager.array(drawn(4, 6), device=device)
    wide = x.to_device("cpu").astype("f4")
    weights = drawn(*f(wide).shape, seed=1)

    def gradient(x):
        return eager.grad(lambda x: (f(x) * weights).sum())(x)

    for g in (f, gradient, lambda x: eager.jvp(f, (x,), (x,))[1]):
        expected = g(wide)
        forms = [g, eager.jit(g), lambda x, g=g: eager.vmap(g)(x[None])[0]] if device == "cpu" else [g]
        for found in (form(x) for form in forms):
            assert found.dtype == bfloat16
            assert_allclose(found, expected, rtol=0.03, atol=0.03 * max(abs(expected).max().item(), 1))


@pytest.mark.parametrize("device", DEVICES)
def test_numpys_scalars_are_numbers(device):
    x, half = eager.ones(3, bfloat16, device=device), bfloat16(2.5)
    assert (x * half).tolist() == eager.jit(lambda x, k: eager.ones_like(x) * k)(x, half).tolist() == [2.5] * 3
    assert eager.grad(lambda k: k * k)(half) == 5 and np.quantile(x, 0.5) == 1
    assert len(np.unique(eager.array([np.nan, 1, np.nan], bfloat16))) == 2


@pytest.mark.parametrize("device", DEVICES)
def test_gradients_that_overlap_do_not_stall(device):
    x, ids = eager.ones((1, 47, 47), bfloat16, device=device), np.zeros(1000, int)
    assert eager.grad(lambda x: ops.embedding(ids, x).sum())(x[0]).max() == 1000
    assert eager.grad(lambda x: ops.avg_pool2d(x, 24, 1).sum())(x).max() == 1
    assert eager.grad(lambda x: ops.conv2d(x, eager.stop_gradient(x[None, :, :24, :24])).sum())(x).max() == 576


def test_long_sums_do_not_stall():
    x = eager.ones(5000, bfloat16)
    assert {each.item() for each in (x.sum(), x @ x, x.cumsum()[-1])} == {4992} and x.mean() == 1


@pytest.mark.parametrize("dtype", [bfloat16, np.float16])
@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_half_weights_multiply_in_their_own_memory(dtype, lanes):
    weight, before = eager.array(drawn(1203, 2051, dtype=dtype)), pool.use_lanes(lanes)
    weight[5, -1], weight[6, 0] = np.inf, 1e-7
    try:
        for matrix in (weight, weight.T, weight[::2, ::3]):
            for lead in [(), (1,), (3,), (2, 9)]:
                for own in (dtype, "f4"):
                    x = eager.array(drawn(*lead, len(matrix), dtype=own))
                    with np.errstate(all="ignore"):
                        expected = (x.numpy().astype("f4") @ matrix.numpy().astype("f4")).astype(own)
                    tracemalloc.start()
                    found = [x @ matrix, *([(matrix.T @ x.mT).mT] if lead else [matrix.T @ x])]
                    peak = tracemalloc.get_traced_memory()[1]
                    tracemalloc.stop()
                    assert peak < weight.nbytes and found[0].dtype == own
                    assert_allclose(found, [expected] * 2, atol=1e-3)
    finally:
        pool.use_lanes(before)


def test_it_is_stored_as_pytorch_stores_it(tmp_path):
    x = torch.randn(3, 2, generator=torch.manual_seed(0)).bfloat16()
    safetensors.torch.save_file({"x": x}, tmp_path / "theirs")
    run_script(f"import eager; eager.save({str(tmp_path / 'ours')!r}, eager.load({str(tmp_path / 'theirs')!r}))")
    assert torch.equal(safetensors.torch.load_file(tmp_path / "ours")["x"], x)
    loaded = pickle.loads(pickle.dumps(eager.load(tmp_path / "ours")["x"]))
    assert loaded.dtype == bfloat16 and loaded.tolist() == x.tolist()


def test_it_is_a_float_to_the_tools():
    x = eager.array([1.5, 2], bfloat16)
    assert eager.isdtype(x.dtype, ("bool", "real floating")) and not eager.isdtype(x.dtype, eager.float16)
    assert (eager.finfo(x).eps, eager.finfo(x).bits) == (2**-7, 16)
    assert repr(x) == "Tensor([1.5, 2], dtype=bfloat16)" and float(x[0]) == 1.5
    check_grads(eager.sin, (x,), order=1)
    with pytest.raises(TypeError, match="bfloat16 is not supported"):
        eager.linalg.inv(x[:1, None])


def test_a_network_trains_in_it_also_when_sharded():
    from eager import distributed as dist

    mesh, net = dist.ProcessMesh([0, 1]), nn.Dense(4, 1, dtype=bfloat16)
    x = dist.shard_tensor(drawn(32, 4), mesh, [dist.Shard(0)])
    opt, losses = optim.Adam(dist.shard_layer(net, mesh).trainable_params(), 0.1), []
    for _ in range(40):
        with eager.enable_grad():
            opt.zero_grad()
            losses.append(ops.mse_loss(net(x), x[:, :1]))
            losses[-1].backward()
            opt.step()
    assert net.weight.grad.dtype == losses[-1].dtype == bfloat16 and losses[-1] < 0.05 * losses[0]
