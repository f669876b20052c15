"""The float32 kernels of networks, beside PyTorch in float64, for each width of vector."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import eager
from eager import ops
from eager._core import pool
from eager.testing import assert_allclose


@pytest.fixture(params=[4, 8, 16])
def lanes(request):
    before = pool.use_lanes(request.param)
    yield
    pool.use_lanes(before)


def drawn(*shapes, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.normal(size=shape).astype("f4") for shape in shapes]


def assert_near(found, expected, tolerance=2e-5):
    for ours, theirs in zip(found, expected, strict=True):
        theirs = theirs.detach().numpy() if isinstance(theirs, torch.Tensor) else theirs.numpy()
        assert ours.dtype == np.float32
        assert_allclose(ours, theirs, rtol=0, atol=tolerance * max(abs(theirs).max(initial=0), 1))


def assert_as_in_pytorch(ours, theirs, arrays):
    wide = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    expected = theirs(*wide)
    (cotangent,) = drawn(expected.shape, seed=1)
    y, pullback = eager.vjp(ours, *map(eager.array, arrays))
    gradients = torch.autograd.grad(expected, wide, torch.tensor(cotangent, dtype=torch.float64))
    assert_near([y, *pullback(cotangent)], [expected, *gradients])


@pytest.mark.parametrize("seed", range(60))
def test_random_convolutions(seed, lanes):
    draw = np.random.default_rng(seed)
    rank, groups = int(draw.integers(1, 4)), int(draw.choice([1, 1, 2, 19]))
    inputs, outputs = (1, 1) if seed % 4 == 0 else draw.choice([1, 3, 16, 35, 70][: 5 if groups < 9 else 2], 2)
    size, stride, dilation, padding = (draw.integers(low, high, rank) for low, high in ((1, 4), (1, 4), (1, 3), (0, 4)))
    lengths = dilation * (size - 1) + draw.integers(1, [1500, 36, 7][rank - 1], rank)
    options = {"stride": stride.tolist(), "padding": padding.tolist(), "dilation": dilation.tolist(), "groups": groups}
    arrays = drawn((draw.integers(1, 4), groups * inputs, *lengths), (groups * outputs, inputs, *size))
    ours, theirs = (getattr(library, f"conv{rank}d") for library in (ops, F))
    assert_as_in_pytorch(lambda x, w: ours(x, w, **options), lambda x, w: theirs(x, w, **options), arrays)


def convolved(library):
    return lambda x, w: library.conv2d(x, w, None, (2, 1), 1, 1, 2)


OPERATIONS = {
    "conv2d": (convolved, [(2, 4, 7, 18), (6, 2, 3, 3)]),
    "depthwise": (convolved, [(9, 2, 7, 18), (2, 1, 3, 3)]),
    "conv_transpose2d": (lambda m: lambda x, w: m.conv_transpose2d(x, w, None, 2, 1, 1), [(2, 3, 4, 17), (3, 5, 3, 2)]),
    "layer_norm": (lambda m: lambda x, w, b: m.layer_norm(x, (37,), w, b), [(3, 4, 37), (37,), (37,)]),
    "rms_norm": (lambda m: lambda x, w: m.rms_norm(x, (4, 9), w, 1e-6), [(3, 4, 9), (4, 9)]),
    "group_norm": (lambda m: lambda x, w, b: m.group_norm(x, 2, w, b), [(3, 4, 11), (4,), (4,)]),
    "batch_norm": (lambda m: lambda x, w, b: m.batch_norm(x, None, None, w, b, True), [(3, 4, 5, 7), (4,), (4,)]),
    "softmax": (lambda m: lambda x: m.softmax(x, -1), [(3, 300)]),
    "gelu": (lambda m: m.gelu, [(3, 45)]),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_values_and_gradients(name):
    made, shapes = OPERATIONS[name]
    assert_as_in_pytorch(made(ops), made(F), drawn(*shapes))
    large = drawn((3000, *shapes[0][1:]), *shapes[1:])  # which threads share
    assert_as_in_pytorch(made(ops), made(F), [np.asfortranarray(x) for x in large])


@pytest.mark.parametrize("name", OPERATIONS)
def test_they_compose_as_plain_operations_in_float64_do(name):
    made, shapes = OPERATIONS[name]
    f, every = made(ops), tuple(range(len(shapes)))

    def loss(*args):
        return eager.sin(f(*args)).sum()

    def derivatives(*args):
        gradient = eager.grad(loss, every)
        found = [*eager.jit(gradient)(*args), eager.jvp(f, args, args)[1], *eager.jvp(gradient, args, args)[1]]
        found += eager.grad(lambda *args: sum((g * g).sum() for g in gradient(*args)), every)(*args)
        for k in every:
            axes = tuple(0 if i == k else None for i in every)
            batch = [eager.stack([x, x / 2]) if i == k else x for i, x in enumerate(args)]
            found += eager.vmap(gradient, axes)(*batch)
            found += eager.grad(lambda *args, axes=axes: eager.vmap(loss, axes)(*args).sum(), every)(*batch)
        return found

    arrays = drawn(*shapes)
    assert_near(derivatives(*map(eager.array, arrays)), derivatives(*[eager.array(x, float) for x in arrays]), 1e-4)


@pytest.mark.parametrize("name", OPERATIONS)
def test_threads_change_no_bit(name):
    made, shapes = OPERATIONS[name]
    arrays, before, found = drawn((2000, *shapes[0][1:]), *shapes[1:]), eager.get_num_threads(), []
    try:
        for threads in (1, 3):
            eager.set_num_threads(threads)
            y, pullback = eager.vjp(made(ops), *map(eager.array, arrays))
            found.append([x.numpy().tobytes() for x in (y, *pullback(y))])
    finally:
        eager.set_num_threads(before)
    assert found[0] == found[1]


@pytest.mark.parametrize("f", [ops.softmax, lambda x: ops.layer_norm(x, 40), lambda x: ops.rms_norm(x, 40)])
def test_a_row_of_nan_that_is_not_used_has_no_gradient(f):
    (x,) = drawn((2, 40))
    x[1, 3] = np.nan
    assert np.isnan(f(x)[1]).all()
    found = eager.grad(lambda x: f(x)[0, 0])(x)
    assert (found[1] == 0).all() and np.isfinite(found).all()


@pytest.mark.parametrize(("offset", "size"), [(1e6, 1), (0, 1e30), (0, 1e-30)])
def test_norms_keep_their_digits_far_from_zero_and_at_any_size(offset, size):
    x = (drawn((3, 500))[0] * size + offset).astype("f4")
    assert_near([ops.layer_norm(x, 500, eps=0)], [F.layer_norm(torch.tensor(x).double(), (500,), eps=0)], 1e-6)
