"""The options of pooling, losses, recurrence and attention, drawn at random and compared with PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import eager
from eager import ops
from eager.testing import assert_allclose


def first(y):
    return y[0] if isinstance(y, tuple) else y


def as_torch(x):
    return torch.tensor(x) if isinstance(x, np.ndarray) else x


def agree(ours, theirs, x):
    """The results, and the gradient of the first one by ``x``."""
    peer = torch.tensor(x, requires_grad=True)
    expected = theirs(peer)
    assert_allclose(ours(eager.array(x)), eager.tree_map(lambda y: y.detach().numpy(), expected), 1e-10, 1e-12)
    first(expected).sin().sum().backward()
    assert_allclose(
        eager.grad(lambda x: eager.sin(first(ours(x))).sum())(eager.array(x)), peer.grad.numpy(), 1e-9, 1e-12
    )


def same_call(name, x, *args, **options):
    their_args, their_options = eager.tree_map(as_torch, (args, options))
    ours, theirs = getattr(ops, name), getattr(F, name)
    agree(lambda x: ours(x, *args, **options), lambda x: theirs(x, *their_args, **their_options), x)


@pytest.mark.parametrize("seed", range(40))
def test_pooling_with_any_options_is_pytorchs(seed):
    rng = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(rng.integers(low, np.add(high, 1), 2).tolist())

    def flag():
        return bool(rng.integers(2))

    x, size = rng.integers(-3, 3, (2, 2, *pair(7, 10))).astype(float), pair(1, 4)  # with many ties
    window = size, pair(1, 4), pair(0, np.array(size) // 2)
    same_call("max_pool2d", x, *window, pair(1, 2), flag(), flag())
    same_call("avg_pool2d", x, *window, flag(), flag(), 3 if seed % 5 == 0 else None)
    same_call("adaptive_avg_pool2d", x, pair(1, 11))
    same_call("adaptive_max_pool2d", x, pair(1, 11), flag())


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weighted", [False, True])
def test_cross_entropy_with_weights_smoothing_and_ignored_labels_is_pytorchs(reduction, smoothing, weighted):
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(5, 3, 2)), rng.integers(0, 3, (5, 2))
    options = {"reduction": reduction, "label_smoothing": smoothing, "weight": rng.random(3) if weighted else None}
    same_call("cross_entropy", x, labels, ignore_index=1, **options)
    same_call("cross_entropy", x, rng.random(x.shape), **options)


def test_the_losses_of_probabilities_are_pytorchs():
    rng = np.random.default_rng(0)
    x, target = rng.uniform(0.2, 0.8, (2, 5, 3))
    same_call("binary_cross_entropy", x, target, weight=rng.random(3))
    same_call("binary_cross_entropy_with_logits", x, target, weight=rng.random((5, 1)), pos_weight=rng.random(3))
    same_call("kl_div", x, np.where(target < 0.3, 0, target), reduction="batchmean")
    same_call("soft_margin_loss", x, np.sign(target - 0.5))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_sequences_with_lengths_are_pytorchs_packed_ones(kind):
    torch.manual_seed(0)
    layer, lengths = getattr(torch.nn, kind)(3, 4, 2, bidirectional=True).double(), [5, 2, 4]
    weights = [[each.detach().numpy() for each in group] for group in layer.all_weights]

    def theirs(x):
        y, state = layer(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return pad_packed_sequence(y)[0], state

    x = np.random.default_rng(0).normal(size=(5, 3, 3))
    x[2:, 1] = np.nan  # padding is never read
    agree(lambda x: getattr(ops, kind.lower())(x, None, weights, bidirectional=True, lengths=lengths), theirs, x)


@pytest.mark.parametrize("need_weights", [False, True])
def test_attention_in_heads_is_attention_on_each_part(need_weights):
    rng = np.random.default_rng(0)
    (q, k, v), bias = rng.normal(size=(3, 2, 5, 6)), rng.normal(size=(5, 5))
    y, weights = ops.multi_head_attention(q, k, v, 2, [bias], is_causal=True, need_weights=need_weights)
    for head, part in enumerate([np.s_[..., :3], np.s_[..., 3:]]):
        shares = np.exp(q[part] @ k[part].mT / 3**0.5 + bias) * np.tri(5)
        shares /= shares.sum(-1, keepdims=True)
        assert_allclose(y[part], shares @ v[part], 1e-12)
        if need_weights:
            assert_allclose(weights[:, head], shares, 1e-12)


def test_resample_is_numpys_interpolation():
    x, places = np.random.default_rng(0).normal(size=(5, 2)), [-np.inf, -1, 0.25, 2, 3.9, 7, np.inf]
    assert_allclose(ops.resample(x, places, 0)[:, 1], np.interp(places, range(5), x[:, 1]), 1e-14)
    assert_allclose(ops.resample(x, places, 0, "previous"), x[[0, 0, 0, 2, 3, 4, 4]], 0, 0)


def test_pixel_unshuffle_undoes_pixel_shuffle():
    x = np.arange(72.0).reshape(1, 18, 2, 2)
    assert ops.pixel_unshuffle(ops.pixel_shuffle(x, 3), 3).tolist() == x.tolist()


def test_topk_takes_the_first_of_equals():
    assert [each.tolist() for each in ops.topk([1, 3, 3, 1], 3)] == [[3, 3, 1], [1, 2, 0]]
    assert [each.tolist() for each in ops.topk([1, 3, 3, 1], 3, largest=False)] == [[1, 1, 3], [0, 3, 1]]
