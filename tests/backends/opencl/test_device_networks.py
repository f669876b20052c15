"""Attention, the norms and convolution stay on the device, in both directions."""

import pytest
from devices import DEVICE, traffic_of
from helpers import sample

import eager
from eager import ops
from eager.testing import assert_allclose

attention = ops.scaled_dot_product_attention
HEADS, IMAGES, CHANNELS = [(2, 4, 24, 24)] * 3, (4, 6, 8, 8), [(6,), (6,)]

CASES = {
    "causal attention": (lambda q, k, v: attention(q, k, v, is_causal=True), HEADS),
    "layer_norm": (lambda x, w, b: ops.layer_norm(x, 8, w, b), [IMAGES, (8,), (8,)]),
    "batch_norm": (lambda x, w, b: ops.batch_norm(x, None, None, w, b, training=True), [IMAGES, *CHANNELS]),
    "conv2d": (lambda x, w, b: ops.conv2d(x, w, b, stride=2, padding=1, groups=2), [IMAGES, (6, 3, 3, 3), (6,)]),
}
# Each case builds programs of its own.
LONG_CASES = {
    "masked attention": (lambda q, k, v: attention(q, k, v, attn_mask=q > 0), HEADS),
    "grouped attention": (lambda q, k, v: attention(q, k[:, :2], v[:, :2], enable_gqa=True), HEADS),
    "attention in blocks": (lambda q, k, v: attention(q, k, v, is_causal=True), [(1, 2, 2100, 4)] * 3),
    "rms_norm": (lambda x, w: ops.rms_norm(x, 8, w), [IMAGES, (8,)]),
    "group_norm": (lambda x, w, b: ops.group_norm(x, 2, w, b), [IMAGES, *CHANNELS]),
    "local_response_norm": (lambda x: ops.local_response_norm(x, 3), [IMAGES]),
    "normalize": (ops.normalize, [IMAGES]),
    "conv1d": (ops.conv1d, [(4, 6, 64), (5, 6, 3)]),
    "conv3d": (ops.conv3d, [(2, 2, 8, 8, 8), (3, 2, 2, 2, 2)]),
    "conv_transpose2d": (lambda x, w: ops.conv_transpose2d(x, w, stride=2), [IMAGES, (6, 2, 3, 3)]),
}


@pytest.mark.parametrize("name", [*CASES, *(pytest.param(name, marks=pytest.mark.full) for name in LONG_CASES)])
@pytest.mark.parametrize("mode", [lambda f: f, eager.jit], ids=["eager", "jit"])
def test_nothing_is_downloaded_and_no_array_is_uploaded(mode, name):
    f, shapes = (CASES | LONG_CASES)[name]
    arrays = [eager.array(sample(shape, "f4", seed)) for seed, shape in enumerate(shapes)]
    moved = [each.to_device(DEVICE) for each in arrays]
    both = eager.value_and_grad(lambda *xs: (f(*xs) ** 2).mean(), tuple(range(len(shapes))))
    step = mode(both)
    for _ in range(2):  # the first call of `jit` records
        traffic = traffic_of(lambda: step(*moved))
        # A causal mask is made on the device, from one vector of positions.
        assert traffic.downloads == 0 and traffic.uploaded < arrays[0].nbytes / 3
    assert_allclose(step(*moved), both(*arrays), rtol=1e-3, atol=1e-5)
