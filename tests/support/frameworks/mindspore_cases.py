"""Short programs in plain MindSpore. Run with the real framework, this file records what they give.

    python mindspore_cases.py [case ...]

``tests/compat/mindspore/test_mindspore_training.py`` runs them on the face, and compares.
"""

import contextlib
import io
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import mindspore as ms
import mindspore.dataset as ds
import numpy as np
from mindspore import Parameter, Tensor, amp, nn, ops, train
from mindspore.dataset import transforms, vision

RECORD = Path(__file__).resolve().parents[2] / "data" / "frameworks" / "mindspore.npz"
CASES = {}


def case(f):
    CASES[f.__name__] = f
    return f


def table(f, **rows):
    CASES.update({f"{f.__name__}_{name}": partial(f, row) for name, row in rows.items()})


def run(name):
    """What a case gives: its outline as JSON, with each array's dtype and shape, and all its numbers in a row."""
    numbers = [np.zeros(0)]

    def outline(x):
        if isinstance(x, dict):
            return {key: outline(each) for key, each in x.items()}
        if isinstance(x, (tuple, list)):
            return [outline(each) for each in x]
        if x is None or isinstance(x, (str, int)):
            return x
        array = np.asarray(x.asnumpy() if isinstance(x, Tensor) else x)
        numbers.append(array.astype(float).ravel())
        return "float" if isinstance(x, float) else f"{array.dtype}{list(array.shape)}"

    ms.set_context(mode=ms.GRAPH_MODE if name.startswith("graph") else ms.PYNATIVE_MODE)
    return json.dumps(outline(CASES[name]())), np.concatenate(numbers).astype(np.float32)


def wave(*shape, start=0):
    return np.sin(start + 1.7 * np.arange(np.prod(shape)) ** 1.1).reshape(shape).astype(np.float32)


def tensor(*shape, start=0):
    return Tensor(wave(*shape, start=start))


def filled(net):
    for i, each in enumerate(sorted(net.trainable_params(), key=lambda each: each.name)):
        each.set_data(Tensor(wave(*each.shape, start=i + 1) / 2))
    return net


def values(parameters):
    return [(each.name, each.asnumpy().copy()) for each in parameters]


def network(*middle):
    return filled(nn.SequentialCell(nn.Dense(3, 4), *middle, nn.Tanh(), nn.Dense(4, 3)))


def samples(batch=4):
    return ds.NumpySlicesDataset((wave(10, 3), np.arange(10, dtype=np.int32) % 3), ["x", "y"], shuffle=False).batch(
        batch
    )


# Data sets


def described(data):
    rows = [list(row) for row in data.create_tuple_iterator(num_epochs=1, output_numpy=True)]
    return data.get_col_names(), data.get_dataset_size(), data.get_batch_size(), data.get_repeat_count(), rows


def pairs(**options):
    return ds.NumpySlicesDataset({"a": np.arange(7), "b": wave(7, 2)}, shuffle=False, **options)


def triples():
    return ds.NumpySlicesDataset((np.arange(2), np.arange(2) + 10, np.arange(2) + 20), ["a", "b", "c"], shuffle=False)


def counting():
    return ((i, i / 2, [i, 1], i > 1) for i in range(3))


def doubled_in_place(x):
    x *= 2
    return x


def dataset(make):
    data = make()
    return described(data), described(data)[-1]


table(
    dataset,
    array=lambda: ds.NumpySlicesDataset(wave(3, 2), shuffle=False),
    list=lambda: ds.NumpySlicesDataset([[1, 2], [3, 4]], ["v"], shuffle=False),
    floats=lambda: ds.NumpySlicesDataset(([0.5, 1.5], [True, False]), shuffle=False),
    function=lambda: ds.GeneratorDataset(counting, ["i", "f", "l", "b"]),
    generator=lambda: ds.GeneratorDataset(counting(), ["i", "f", "l", "b"]),
    sequence=lambda: ds.GeneratorDataset([(wave(2, start=i), i) for i in range(3)], ["x", "y"], shuffle=False),
    rows_of_arrays=lambda: ds.GeneratorDataset(list(wave(3, 2)), "x", shuffle=False),
    rows_of_lists=lambda: ds.GeneratorDataset([[1, 2], [3, 4]], ["x", "y"], shuffle=False),
    iterator=lambda: ds.GeneratorDataset(zip(range(3), wave(3, 2)), ["i", "x"], shuffle=False),  # noqa: B905
    num_samples=lambda: pairs(num_samples=3),
    shard=lambda: pairs(num_shards=3, shard_id=2),
    shard_samples=lambda: pairs(num_shards=2, shard_id=1, num_samples=2),
    batch=lambda: pairs().batch(3),
    batch_dropping=lambda: pairs().batch(3, True),
    batch_twice=lambda: pairs().batch(2, True).batch(3),
    repeat=lambda: pairs().take(3).repeat(2).batch(4),
    repeat_twice=lambda: pairs().take(1).repeat(2).repeat(3),
    skip=lambda: pairs().skip(2).take(9),
    filter=lambda: pairs().filter(lambda a: a % 2 == 1, ["a"]),
    project=lambda: pairs().take(2).rename("a", "c").project(["b", "c"]),
    split=lambda: pairs().split([0.5, 0.5], randomize=False)[0],
    split_up=lambda: pairs().split([0.34, 0.33, 0.33], randomize=False)[1],
    split_mapped=lambda: pairs().map(lambda a: a + 1, "a").split([3, 4], randomize=False)[1],
    map_first=lambda: triples().map(lambda x: x * 0.5),
    map_chain=lambda: triples().map([lambda x: x + 1, lambda x: x * 2], "b"),
    map_renaming=lambda: triples().map(lambda x: -x, "b", "d"),
    map_two=lambda: triples().map(lambda c, a: (c + 1, a + 2), ["c", "a"]),
    map_two_renaming=lambda: triples().map(lambda c, a: (c + 1, a + 2), ["c", "a"], ["p", "q"]),
    map_more=lambda: triples().map(lambda x: (x, -x), "b", ["p", "q"]),
    map_fewer=lambda: triples().map(lambda b, c: b + c, ["b", "c"], "s"),
    map_numbers=lambda: triples().map(lambda a: a.item() / 2, "a").map(lambda b: b.item(), "b"),
    map_list=lambda: triples().map(lambda x: [x, x], "a"),
    map_in_place=lambda: pairs().take(2).map(doubled_in_place, "b"),
    map_batches=lambda: pairs().batch(4).map(lambda b: b - b.mean(0), "b"),
    map_one_hot=lambda: triples().map([transforms.OneHot(3), transforms.TypeCast(ms.float32)], "a"),
)


@case
def iterators():
    data = pairs().batch(4)
    twice = data.create_dict_iterator(num_epochs=2)
    found = [list(twice), list(twice), list(data), list(data.create_tuple_iterator(["b"]))]
    return found, len(data), data.output_shapes(), [str(each) for each in data.output_types()]


def transform(row):
    make, dtype = row if isinstance(row, tuple) else (row, np.uint8)
    return make()((wave(5, 6, 3) * 127 + 128).astype(dtype))


table(
    transform,
    rescale=lambda: vision.Rescale(1 / 255, -0.5),
    normalize=lambda: vision.Normalize([100, 110, 120], [50, 60, 70]),
    normalize_one=lambda: vision.Normalize([100], [50]),
    to_tensor=lambda: transforms.Compose([vision.ToTensor(), vision.Normalize([0.5] * 3, [0.2, 0.3, 0.4], False)]),
    to_tensor_float=(vision.ToTensor, np.float32),
    channels=vision.HWC2CHW,
    resize=lambda: vision.Resize((7, 4)),
    resize_side=lambda: vision.Resize(3),
    resize_side_up=lambda: vision.Resize(8),
    resize_float=(lambda: vision.Resize((3, 8)), np.float32),
    resize_nearest=lambda: vision.Resize((7, 4), vision.Inter.NEAREST),
    resize_cubic=(lambda: vision.Resize((7, 4), vision.Inter.BICUBIC), np.float32),
    crop=lambda: vision.CenterCrop((2, 3)),
    crop_larger=lambda: vision.CenterCrop((8, 3)),
    crop_random=lambda: vision.RandomCrop((7, 8), 1, fill_value=9),
    pad=lambda: vision.Pad((1, 2), (1, 2, 3)),
    pad_sides=lambda: vision.Pad((1, 0, 2, 1), padding_mode=vision.Border.REFLECT),
    flips=lambda: transforms.Compose([vision.RandomHorizontalFlip(1.0), vision.RandomVerticalFlip(0.0)]),
    cast=(lambda: transforms.TypeCast(ms.int32), np.float32),
)


@case
def one_hot():
    labels = [np.array(1), np.array([1]), np.array([0, 2], np.int32), np.array([[0], [2]])]
    return [transforms.OneHot(3)(each) for each in labels], transforms.OneHot(3, 0.1)(labels[0])


@case
def flipped_batches():
    images = np.arange(24, dtype=np.uint8).reshape(2, 2, 2, 3)
    return vision.RandomHorizontalFlip(1.0)(images)


@case
def grey_images():
    image = (wave(4, 4, 1) * 127 + 128).astype(np.uint8)
    steps = [vision.Resize(3), vision.Rescale(0.5, 0), vision.Normalize([1], [2]), vision.HWC2CHW(), vision.ToTensor()]
    steps += [vision.CenterCrop(2), vision.Pad(1), vision.RandomCrop(4), vision.RandomHorizontalFlip(1.0)]
    return [[step(x) for x in (image, image[..., 0])] for step in steps]


# Optimizers


def optimizer(make):
    net = network(nn.LayerNorm((4,)))
    opt = make(net.trainable_params())
    gradient = ms.value_and_grad(lambda x: ((net(x) - x) ** 2).mean(), None, opt.parameters)
    losses = []
    for step in range(4):
        loss, grads = gradient(tensor(5, 3, start=step))
        opt(grads)
        losses.append(loss)
    return losses, values(opt.parameters)


def groups(parameters, **more):
    return [{"params": parameters[:3], "weight_decay": 0.3, **more}, {"params": parameters[3:]}]


class Halving(nn.learning_rate_schedule.LearningRateSchedule):
    def construct(self, step):
        return 0.2 / (1 + step.astype(ms.float32))


class Plain(nn.Optimizer):
    def __init__(self, parameters):
        super().__init__(0.2, parameters, 0.1, 2.0)

    def construct(self, grads):
        grads, rate = self.scale_grad(self.decay_weight(grads)), self.get_lr()
        for each, grad in zip(self.parameters, grads):  # noqa: B905
            ops.assign(each, each - rate * grad)


table(
    optimizer,
    sgd=nn.SGD,
    sgd_dampened=lambda p: nn.SGD(groups(p), 0.1, 0.9, 0.5, 0.1),
    sgd_dampened_alone=lambda p: nn.SGD(p, 0.1, 0.0, 0.5),
    sgd_nesterov=lambda p: nn.SGD(groups(p), 0.1, 0.9, nesterov=True, weight_decay=0.1, loss_scale=4.0),
    sgd_groups=lambda p: nn.SGD(groups(p, lr=0.3), 0.1, 0.5, weight_decay=0.05),
    momentum=lambda p: nn.Momentum(p, 0.1, 0.9, 0.1, 4.0),
    momentum_groups=lambda p: nn.Momentum([*groups(p, lr=0.3), {"order_params": p[::-1]}], 0.1, 0.9, 0.05),
    momentum_table=lambda p: nn.Momentum(p, [0.1, 0.3, 0.2, 0.05], 0.9),
    momentum_mixed_rates=lambda p: nn.Momentum(groups(p, lr=nn.WarmUpLR(0.3, 2)), Tensor(0.1), 0.9),
    adam=nn.Adam,
    adam_decay=lambda p: nn.Adam(p, 0.05, 0.8, 0.9, 1e-2, weight_decay=0.1, loss_scale=2.0),
    adam_nesterov=lambda p: nn.Adam(p, 0.05, use_nesterov=True),
    adam_amsgrad=lambda p: nn.Adam(p, 0.1, beta2=0.5, use_amsgrad=True),
    adam_groups=lambda p: nn.Adam(groups(p, lr=0.01), nn.ExponentialDecayLR(0.1, 0.5, 2)),
    adam_stairs=lambda p: nn.Adam(p, nn.ExponentialDecayLR(0.1, 0.5, 2, True)),
    adamw=lambda p: nn.AdamWeightDecay(p, 0.01, weight_decay=0.5),
    adamw_groups=lambda p: nn.AdamWeightDecay(groups(p, lr=0.02), nn.CosineDecayLR(0.001, 0.01, 2), weight_decay=0.1),
    own_schedule=lambda p: nn.SGD(p, Halving()),
    decay_schedule=lambda p: nn.Momentum(p, 0.1, 0.9, weight_decay=Halving()),
    own=Plain,
)


def optimizer_state(make):
    opt = make(nn.Dense(1, 1).trainable_params())
    return sorted((each.name, list(each.shape)) for each in opt.get_parameters())


table(
    optimizer_state,
    sgd=lambda p: nn.SGD(p, 0.1, 0.9),
    momentum=lambda p: nn.Momentum(p, 0.1, 0.9),
    adam=nn.Adam,
    amsgrad=lambda p: nn.Adam(p, use_amsgrad=True),
    adamw=nn.AdamWeightDecay,
)


@case
def rate_set_by_hand():
    w = Parameter(tensor(3), "w")
    opt = nn.Momentum([w], 0.1, 0.9)
    opt((tensor(3, start=1),))
    ops.assign(opt.learning_rate, Tensor(0.5, ms.float32))
    opt((tensor(3, start=2),))
    return w, opt.get_lr()


# Model


class Diary(train.Callback):
    def __init__(self, stop=None):
        self.lines, self.stop = [], stop

    def note(self, event, context):
        now = context.original_args()
        self.lines.append(
            [event, now.get("cur_epoch_num"), now.get("cur_step_num"), now.get("epoch_num"), now.batch_num]
        )
        if event == "train_step_end":
            self.lines.append(now.net_outputs)
            if now.cur_step_num == self.stop:
                context.request_stop()


for event in "begin epoch_begin step_begin step_end epoch_end end".split():
    for name in (f"train_{event}", f"eval_{event}"):
        setattr(Diary, f"on_{name}", lambda self, context, name=name: self.note(name, context))


def model(net=None, **options):
    net = network(nn.BatchNorm1d(4)) if net is None else net
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    return train.Model(net, loss, nn.Momentum(net.trainable_params(), 0.1, 0.9), **options)


@case
def model_trains_evaluates_and_predicts():
    net, diary = network(nn.LayerNorm((4,))), Diary()
    metrics = {"acc": train.Accuracy(), "loss": train.Loss(), "top": train.TopKCategoricalAccuracy(2)}
    trained = model(net, metrics=metrics)
    trained.train(2, samples(), diary)
    found = {name: float(each) for name, each in trained.eval(samples(), diary).items()}
    return diary.lines, found, trained.predict(tensor(2, 3)), net.training, values(net.get_parameters())


CASES["graph_model"] = model_trains_evaluates_and_predicts


@case
def model_with_batch_norm():
    net = network(nn.BatchNorm1d(4))
    trained = model(net)
    trained.train(2, samples(5))
    return trained.predict(tensor(2, 3)), dict(sorted(values(net.get_parameters())))


def model_loop(use):
    diary = Diary(stop=5)
    use(model(network(), metrics={"accuracy"}), diary)
    return diary.lines


table(
    model_loop,
    stopped=lambda model, diary: model.train(3, samples(), diary),
    resumed=lambda model, diary: model.train(3, samples(5), diary, initial_epoch=2),
    twice=lambda model, diary: [model.train(1, samples(5), diary) for _ in range(2)],
    fit=lambda model, diary: model.fit(2, samples(5), samples(10), 2, diary),
    sink=lambda model, diary: model.train(1, samples(5), diary, dataset_sink_mode=True),
)


@case
def loss_monitor():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        model(network(), metrics={"accuracy"}).fit(2, samples(), samples(), callbacks=train.LossMonitor(2))
    lines = [line.partition("loss is ") for line in printed.getvalue().splitlines()]
    return [(start, float(loss or 0)) for start, _, loss in lines]


def model_checkpoint(options):
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):
            saving = train.ModelCheckpoint("net", folder, train.CheckpointConfig(**options))
            model(network()).train(2, samples(), saving)
        found = ms.load_checkpoint(saving.latest_ckpt_file_name)
        files = sorted(name for name in os.listdir(folder) if name.endswith(".ckpt"))
        return files, {name: found[name].asnumpy().astype(float) for name in sorted(found)}


table(
    model_checkpoint,
    default={},
    rare={"save_checkpoint_steps": 4},
    few={"save_checkpoint_steps": 2, "keep_checkpoint_max": 2, "append_info": ["epoch_num", "step_num", {"k": 0.5}]},
    unlimited={"save_checkpoint_steps": 1, "keep_checkpoint_max": 0},
    timed={"save_checkpoint_seconds": 100},
    only_timed={"save_checkpoint_steps": 0, "save_checkpoint_seconds": 100},
)


@case
def model_checkpoint_subclass():
    class EveryOther(train.ModelCheckpoint):
        def step_end(self, context):
            if context.original_args().cur_step_num % 2:
                super().step_end(context)

    with tempfile.TemporaryDirectory() as folder:
        model(network()).train(2, samples(), EveryOther(directory=folder))
        return sorted(name for name in os.listdir(folder) if name.endswith(".ckpt"))


@case
def metrics():
    scores, labels, found = tensor(6, 7), np.array([2, 1, 6, 3, 0, 4]), []
    for metric in (train.Accuracy(), train.Top1CategoricalAccuracy(), train.Top5CategoricalAccuracy()):
        for given in (Tensor(labels), np.eye(7)[labels]):
            metric.clear()
            metric.update(scores, given)
            metric.update(scores[:2], given[:2])
            found.append(float(metric.eval()))
    loss = train.Loss()
    loss.update(Tensor([1.0, 3.0]))
    loss.update(Tensor(5.0))
    return found, float(loss.eval())


# Hooks


def hook(register):
    net, seen = network(), []
    handle = register(net[0], seen)
    both = ms.value_and_grad(lambda x: (net(x) ** 2).sum(), 0, net.trainable_params())
    hooked = both(tensor(2, 3))
    handle.remove()
    return hooked, seen, both(tensor(2, 3))[0]


table(
    hook,
    before=lambda cell, seen: cell.register_forward_pre_hook(lambda _, x: seen.append(x) or x[0] * 2),
    after=lambda cell, seen: cell.register_forward_hook(lambda _, x, y: seen.append((x, y)) or y * 2),
    watching=lambda cell, seen: cell.register_backward_hook(lambda _, a, b: seen.append((a, b))),
    replacing=lambda cell, seen: cell.register_backward_hook(lambda _, a, b: (a[0] * 3,)),
)


@case
def hook_without_an_input_gradient():
    net, seen = network(), []
    net[2].register_backward_hook(lambda _, a, b: seen.append((a, b)) or (a[0] * 0,))
    return ms.grad(lambda x: net(x).sum(), None, net.trainable_params())(tensor(2, 3)), seen


@case
def hook_operator():
    seen = []
    watched = ops.HookBackward(lambda grads: seen.append(grads))
    return ms.grad(lambda x: (watched(x * 2) ** 2).sum())(tensor(3)), seen


# Mixed precision


def half_level(level):
    net = network(nn.BatchNorm1d(4), nn.LayerNorm((4,)))
    mixed = amp.auto_mixed_precision(net, level)
    return ms.value_and_grad(lambda x: mixed(x).sum(), None, net.trainable_params())(tensor(4, 3)), mixed(tensor(4, 3))


def half_rounding(level):
    """2049 is no float16, so a result shows which of the layers worked in halves."""
    layers = nn.Dense(1, 1, "ones", "zeros"), nn.ReLU6(), nn.BatchNorm1d(1, 1e-9, moving_mean_init=Tensor([2049.0]))
    inputs = [2049.0, 2049 / 512, 2048.0]
    return [
        round(amp.auto_mixed_precision(nn.SequentialCell(each), level)(Tensor([[x]])).asnumpy().item() * 512)
        for each, x in zip(layers, inputs)  # noqa: B905
    ]


table(half_rounding, O0="O0", O1="O1", O2="O2", auto="auto")
table(half_level, O0="O0", O1="O1", O2="O2", O3="O3", auto="auto")


def half_model(options):
    diary = Diary()
    model(network(), **options()).train(2, samples(5), diary)
    return [line for line in diary.lines if not isinstance(line, list)]


table(
    half_model,
    O1=lambda: {"amp_level": "O1"},
    O2=lambda: {"amp_level": "O2", "loss_scale_manager": None},
    O3=lambda: {"amp_level": "O3"},
    auto=lambda: {"amp_level": "auto"},
    kept=lambda: {"loss_scale_manager": amp.FixedLossScaleManager(2.0, False)},
)


@case
def loss_scalers():
    scaler, fixed, scales = amp.DynamicLossScaler(4.0, 2, 2), amp.StaticLossScaler(8.0), []
    for finite in [True, True, True, False, True, True, False, False, False, False, True]:
        scaler.adjust(Tensor(finite))
        scales.append(scaler.scale_value.asnumpy().copy())
    checks = [amp.all_finite((tensor(2), Tensor([x]))) for x in (1.0, np.inf, np.nan)]
    return scales, checks, fixed.scale(tensor(2)), fixed.unscale((tensor(2), tensor(1).astype(ms.float16)))


# Layers


def flat(x):
    return [leaf for each in x for leaf in flat(each)] if isinstance(x, (tuple, list)) else [x]


def layer(row):
    net, x, more = filled(row[0]()), tensor(*row[1]), row[2]() if len(row) > 2 else {}
    others = more.pop("others", None)

    def call(x):
        return net(x, *others or (x, x), **more) if isinstance(net, nn.MultiheadAttention) else net(x, **more)

    def loss(x):
        return sum((y * tensor(*y.shape, start=3)).sum() for y in flat(call(x)))

    weights = net.trainable_params()
    return call(x), [each.name for each in net.get_parameters()], ms.grad(loss, 0, weights or None)(x)


def lengths():
    return {"seq_length": Tensor([3, 1], ms.int32)}


table(
    layer,
    lstm=(lambda: nn.LSTM(2, 2), (3, 2, 2)),
    lstm_deep=(lambda: nn.LSTM(2, 2, 2, batch_first=True, bidirectional=True), (2, 3, 2)),
    lstm_state=(lambda: nn.LSTM(2, 3, has_bias=False), (3, 2, 2), lambda: {"hx": (tensor(1, 2, 3), -tensor(1, 2, 3))}),
    lstm_lengths=(lambda: nn.LSTM(2, 2, bidirectional=True), (3, 2, 2), lengths),
    gru=(lambda: nn.GRU(2, 3), (3, 2, 2), lambda: {"hx": tensor(1, 2, 3)}),
    gru_deep=(lambda: nn.GRU(2, 2, 2, False, True, 0.5, True), (2, 3, 2)),
    gru_lengths=(lambda: nn.GRU(2, 2, batch_first=True, bidirectional=True), (2, 3, 2), lengths),
    attention=(lambda: nn.MultiheadAttention(4, 2), (3, 2, 4)),
    attention_alone=(lambda: nn.MultiheadAttention(4, 2, has_bias=False), (3, 4), lambda: {"need_weights": False}),
    attention_masked=(
        lambda: nn.MultiheadAttention(4, 2, batch_first=True),
        (2, 3, 4),
        lambda: {
            "attn_mask": Tensor(~np.tri(3, dtype=bool)),
            "key_padding_mask": Tensor([[False, False, True], [False, True, False]]),
            "average_attn_weights": False,
        },
    ),
    attention_across=(
        lambda: nn.MultiheadAttention(4, 2, kdim=3, vdim=2),
        (3, 2, 4),
        lambda: {"others": (tensor(2, 2, 3), tensor(2, 2, 2)), "attn_mask": tensor(4, 3, 2)},
    ),
    conv3d=(lambda: nn.Conv3d(1, 2, 2), (1, 1, 2, 3, 3)),
    conv3d_strided=(lambda: nn.Conv3d(2, 1, (1, 2, 3), 2, has_bias=True), (1, 2, 3, 3, 4)),
    conv3d_padded=(lambda: nn.Conv3d(1, 1, 2, 1, "pad", (1, 0, 0, 1, 2, 0), (1, 1, 2)), (1, 1, 2, 2, 3)),
    conv3d_valid=(lambda: nn.Conv3d(1, 1, 2, pad_mode="valid"), (2, 1, 2, 3, 3)),
    transposed=(lambda: nn.Conv2dTranspose(2, 1, 3, 2, "pad", 1, 1, has_bias=True), (1, 2, 2, 3)),
    transposed_same=(lambda: nn.Conv2dTranspose(1, 2, 3, 2), (1, 1, 2, 3)),
    group_norm=(lambda: nn.GroupNorm(2, 4), (2, 4, 2, 2)),
    group_norm_fixed=(lambda: nn.GroupNorm(1, 2, 0.1, False), (2, 2, 3)),
    batch_norm3d=(lambda: nn.BatchNorm3d(2).set_train(), (2, 2, 1, 2, 2)),
    upsample=(lambda: nn.Upsample((3, 5)), (1, 1, 2, 3)),
    upsample_factor=(lambda: nn.Upsample(scale_factor=2.0, recompute_scale_factor=True), (1, 1, 2, 3)),
    upsample_bilinear=(lambda: nn.Upsample((3, 5), mode="bilinear"), (1, 1, 2, 3)),
    upsample_corners=(lambda: nn.Upsample((3, 5), mode="bilinear", align_corners=True), (1, 1, 2, 3)),
    upsample_bicubic=(lambda: nn.Upsample((3, 5), mode="bicubic", align_corners=True), (1, 1, 2, 3)),
    upsample_linear=(lambda: nn.Upsample(5, mode="linear"), (1, 2, 3)),
    upsample_trilinear=(lambda: nn.Upsample(None, (1.5, 1.0, 2.0), "trilinear"), (1, 1, 2, 2, 3)),
    upsample_area=(lambda: nn.Upsample((2, 2), mode="area"), (1, 1, 3, 5)),
    max_pool_padded=(lambda: nn.MaxPool2d(3, 2, "pad", 1), (1, 1, 4, 5)),
    avg_pool_padded=(lambda: nn.AvgPool2d(3, 2, "pad", 1), (1, 1, 4, 5)),
    adaptive_pool=(lambda: nn.AdaptiveAvgPool2d((2, 3)), (1, 1, 3, 5)),
    smoothed_loss=(
        lambda: nn.CrossEntropyLoss(label_smoothing=0.1),
        (3, 4),
        lambda: {"labels": Tensor([1, -100, 3], ms.int32)},
    ),
)


@case
def starting_values():
    """The greatest magnitude of each Parameter at the start, to one digit."""
    layers = [nn.LSTM(100, 400), nn.GRU(100, 400), nn.MultiheadAttention(400, 2), nn.Conv3d(50, 400, 2, has_bias=True)]
    found = [each for net in (*layers, nn.GroupNorm(2, 4)) for each in net.get_parameters()]
    return [(each.name, f"{np.abs(each.asnumpy()).max():.0e}") for each in found]


# Graph mode


class Weighted(nn.Cell):
    def __init__(self):
        super().__init__()
        self.w = Parameter(Tensor([1.5, 1.25]), "w")


class Branch(Weighted):
    def construct(self, x):
        if x.sum() > 2:
            return (x * self.w).sum()
        elif x[0] > 0 and x[1] > 0:
            x = x * x * self.w
        return (x**3).sum()


class While(Weighted):
    def construct(self, x):
        while x.abs().sum() < 6:
            x = x * self.w
            if x[0] > 3:
                break
        return (x * x).sum()


class For(Weighted):
    def construct(self, x):
        total = x
        for each in x:
            for i in range(3):
                if each * i > 1:
                    continue
                total = ops.sin(total * self.w) + each
        return total.sum()


def graph(kind):
    net = kind()
    both = ms.value_and_grad(net, 0, net.trainable_params())
    return [both(Tensor(x)) for x in ([2.5, 4.0], [0.5, 0.75], [-1.0, 0.25])]


table(graph, branch=Branch, loop_while=While, loop_for=For)


if __name__ == "__main__":
    assert "eager" not in ms.__version__, "record with the real framework"
    record = dict(np.load(RECORD)) if sys.argv[1:] else {}
    for name in sys.argv[1:] or CASES:
        record[f"{name}.outline"], record[name] = run(name)
    np.savez_compressed(RECORD, **record)
