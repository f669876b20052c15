"""The Cells that have PyTorch's keywords, given the ``state_dict`` of the class that has the same name there."""

import pickle

import numpy as np
import pytest
import torch
from devices import DEVICE

import eager
from eager import nn
from eager._core.trees import leaves
from eager.testing import assert_allclose

STEPS, KEYS = (5, 2, 6), (4, 2, 6)
LATER = ~np.tri(5, dtype=bool)
PADDING = np.array([[False, False, True, True], [False] * 4])


def case(name, *args, shapes, call=lambda cell, *xs, **options: cell(*xs, **options), given=None, **settings):
    return name, args, settings, shapes, call, given or {}


def with_state(cell, x, h, c):
    return cell(x, (h, c))


CASES = {
    "conv1d": case("Conv1d", 2, 4, 3, stride=2, padding=1, groups=2, bias=False, shapes=[STEPS]),
    "conv3d": case("Conv3d", 2, 3, (1, 2, 3), padding=1, shapes=[(2, 2, 3, 3, 3)]),
    "transposed": case("ConvTranspose2d", 4, 6, 3, 2, 1, 1, 2, shapes=[(2, 4, 3, 3)]),
    "upsample": case("Upsample", scale_factor=2, mode="linear", align_corners=True, shapes=[STEPS]),
    "rms norm": case("RMSNorm", 6, 1e-3, shapes=[STEPS]),
    "group norm": case("GroupNorm", 2, 6, shapes=[(3, 6, 5)]),
    "batch norm": case("BatchNorm1d", 2, shapes=[STEPS]),
    "batch norm without statistics": case("BatchNorm1d", 3, affine=False, track_running_stats=False, shapes=[(5, 3)]),
    "gru": case("GRU", 6, 3, shapes=[STEPS]),
    "gru deep": case("GRU", 6, 3, 2, False, True, bidirectional=True, shapes=[STEPS, (4, 5, 3)]),
    "lstm": case("LSTM", 6, 3, 2, shapes=[STEPS]),
    "lstm of one": case("LSTM", 6, 3, batch_first=True, shapes=[(5, 6), (1, 3), (1, 3)], call=with_state),
    "lstm projected": case(
        "LSTM", 6, 4, 2, bidirectional=True, proj_size=3, shapes=[STEPS, (4, 2, 3), (4, 2, 4)], call=with_state
    ),
    "attention": case("MultiheadAttention", 6, 2, shapes=[STEPS, KEYS, KEYS], given={"key_padding_mask": PADDING}),
    "attention causal": case(
        "MultiheadAttention", 6, 3, bias=False, shapes=[STEPS] * 3,
        given={"attn_mask": LATER, "is_causal": True, "need_weights": False},
    ),
    "attention of other widths": case(
        "MultiheadAttention", 6, 2, kdim=3, vdim=4, batch_first=True,
        shapes=[(2, 5, 6), (2, 4, 3), (2, 4, 4), (4, 5, 4)],
        call=lambda cell, q, k, v, mask: cell(q, k, v, attn_mask=mask, average_attn_weights=False),
    ),
    "attention of one": case(
        "MultiheadAttention", 6, 2, shapes=[(5, 6), (4, 6), (4, 6)], given={"key_padding_mask": PADDING[0]}
    ),
}  # fmt: skip
MODES = pytest.mark.parametrize("mode", [lambda f: f, eager.fuse, eager.jit], ids=["eager", "fuse", "jit"])


def twins(name, args, settings, dtype="f8"):
    rng = np.random.default_rng(0)
    theirs = getattr(torch.nn, name)(*args, **settings).double().eval()
    for key, each in theirs.state_dict().items():
        if each.is_floating_point():
            each.copy_(torch.tensor(rng.uniform(0.5 if "var" in key else -0.7, 0.7, each.shape)))
    ours = getattr(nn, name)(*args, **settings, **({} if name == "Upsample" else {"dtype": dtype}))
    state = {key: each.numpy() for key, each in theirs.state_dict().items()}
    ours.load_state_dict({key: x.astype(dtype) if x.dtype.kind == "f" else x for key, x in state.items()})
    return ours, theirs


def prepared(name, dtype="f8"):
    """Our Cell, a function from its inputs to its results and all gradients, inputs, and what PyTorch gives."""
    kind, args, settings, shapes, call, given = CASES[name]
    ours, theirs = twins(kind, args, settings, dtype)
    rng = np.random.default_rng(1)
    arrays = [rng.standard_normal(shape) for shape in shapes]
    xs = [torch.tensor(x, requires_grad=True) for x in arrays]
    options = {key: torch.tensor(x) if isinstance(x, np.ndarray) else x for key, x in given.items()}
    ys = [y for y in leaves(call(theirs, *xs, **options)) if y is not None]
    grads = torch.autograd.grad(sum(torch.sin(y + 1).sum() for y in ys), [*xs, *theirs.parameters()])

    def loss(xs):
        found = [y for y in leaves(call(ours, *xs, **given)) if y is not None]
        return sum(eager.sin(y + 1).sum() for y in found), found

    def results(xs):
        return leaves(eager.grad(loss, 0, weights=ours.trainable_params() or None, has_aux=True)(xs))

    return ours, results, [eager.array(x, dtype) for x in arrays], [each.detach().numpy() for each in (*grads, *ys)]


@MODES
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_pytorchs(name, mode):
    _, results, xs, expected = prepared(name)
    f = mode(results)
    for _ in range(2):
        assert_allclose(f(xs), expected, 1e-9, 1e-10)


@pytest.mark.parametrize("name", CASES)
def test_vmap_gives_each_example_its_gradients(name):
    _, results, xs, expected = prepared(name)
    found = eager.vmap(results)([eager.stack([x * 2, x]) for x in xs])
    assert_allclose([each[1] for each in found], expected, 1e-9, 1e-10)


@pytest.mark.parametrize(("device", "dtype"), [("cpu", "f2"), pytest.param(DEVICE, "f4", marks=pytest.mark.sampled(3))])
@pytest.mark.parametrize("name", CASES)
def test_the_dtype_and_the_device_are_kept(name, device, dtype):
    cell, results, xs, expected = prepared(name, dtype)
    cell.to_device(device)
    xs = [x.to_device(device) for x in xs]
    found = results(xs)
    assert {(each.dtype, each.device) for each in found} == {(np.dtype(dtype), xs[0].device)}
    assert_allclose(found, expected, *[3e-2 if dtype == "f2" else 1e-3] * 2)


@pytest.mark.parametrize("name", CASES)
def test_pickles_keep_settings_and_weights(name):
    cell = twins(*CASES[name][:3])[0]
    again = pickle.loads(pickle.dumps(cell))
    assert repr(again) == repr(cell)
    assert_allclose(again.state_dict(), cell.state_dict(), 0, 0)


@MODES
@pytest.mark.parametrize("momentum", [0.1, None])
def test_batch_norm_keeps_pytorchs_statistics(mode, momentum):
    ours, theirs = twins("BatchNorm1d", (2,), {"momentum": momentum})
    step = mode(ours.set_train())
    for x in np.random.default_rng(0).standard_normal((3, *STEPS)):
        assert_allclose(step(eager.array(x)), theirs.train()(torch.tensor(x)).detach().numpy())
    assert_allclose(ours.state_dict(), {key: each.numpy() for key, each in theirs.state_dict().items()})


@pytest.mark.parametrize("need_weights", [False, True])
def test_causal_attention_needs_no_mask(need_weights):
    cell, x = nn.MultiheadAttention(6, 2), eager.random.standard_normal(STEPS, "f4")
    found = cell(x, x, x, is_causal=True, need_weights=need_weights)[0]
    assert_allclose(found, cell(x, x, x, attn_mask=LATER)[0], 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("make", "inputs"), [(lambda: nn.MultiheadAttention(6, 2, 0.5), 3), (lambda: nn.GRU(6, 3, 2, dropout=0.5), 1)]
)
def test_dropout_acts_in_training_only(make, inputs):
    cell, xs = make(), [eager.random.standard_normal(STEPS, "f4")] * inputs
    step = eager.jit(lambda: cell(*xs)[0])
    assert (step() == step()).all()
    cell.set_train()
    assert (step() != step()).any()


def test_dropout_of_one_layer_warns():
    with pytest.warns(eager.EagerWarning, match="between layers"):
        nn.LSTM(2, 2, dropout=0.5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nn.GRU(5, 3)(x), ValueError, "the last of 5"),
        (lambda x: nn.GRU(6, 3)(x, eager.ones((1, 1, 3))), ValueError, r"\(1, 2, 3\)"),
        (lambda x: nn.LSTM(6, 3)(x, eager.ones((2, 1, 2, 3))), TypeError, "pair"),
        (lambda x: nn.MultiheadAttention(6, 4), ValueError, "do not divide"),
        (lambda x: nn.MultiheadAttention(6, 2)(x, x[:, :1], x[:, :1]), ValueError, "one batch"),
        (lambda x: nn.MultiheadAttention(6, 2)(x, x, x, PADDING), ValueError, r"key_padding_mask.*\(2, 5\)"),
        (lambda x: nn.GroupNorm(1, 3, affine=False)(x), ValueError, "3 channels"),
        (lambda x: nn.BatchNorm1d(2)(x[..., None]), ValueError, "must have shape"),
    ],
)
def test_bad_input_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call(eager.ones(STEPS, "f4"))


@MODES
def test_the_members_of_an_ensemble_count_their_batches(mode):
    *members, alone = (nn.BatchNorm1d(2, momentum=None).set_train() for _ in range(3))
    step = mode(eager.vmap(nn.CellList(members), in_axes=None))
    for x in eager.random.standard_normal((3, *STEPS), "f4"):
        assert_allclose(step(x)[1], alone(x), 1e-5, 1e-6)
    assert_allclose(members[1].state_dict(), alone.state_dict(), 1e-5, 1e-6)
