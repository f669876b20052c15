"""Short programs in plain Paddle, whose results tests/compat/paddle/test_paddle_training.py expects of the face.

Run this file with the real framework to record them, and to write the files that the tests load.
"""

import copy
import json
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import io, nn
from paddle import optimizer as optim
from paddle.optimizer import lr
from paddle.vision import transforms as T

DATA = Path(__file__).parents[2] / "data" / "frameworks"
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def cases(runner):
    """A case for each row of a table."""
    return lambda **rows: CASES.update({f"{runner.__name__}_{key}": partial(runner, x) for key, x in rows.items()})


def result_of(name):
    """A case's outline, which has its plain values and its arrays' types, and all its numbers in a row."""
    numbers = [np.zeros(0)]

    def outline(x):
        if isinstance(x, dict):
            return {key: outline(each) for key, each in x.items()}
        if isinstance(x, (list, tuple)):
            return [outline(each) for each in x]
        if x is None or isinstance(x, (str, int)):
            return x
        array = x.numpy() if isinstance(x, paddle.Tensor) else np.asarray(x)
        numbers.append(array.astype(float).ravel())
        return "float" if isinstance(x, float) else f"{array.dtype}{list(array.shape)}"

    np.random.seed(0), random.seed(0)
    return outline(CASES[name]()), np.concatenate(numbers)


def normal(*shape, seed=0):
    return np.random.RandomState(seed + sum(shape)).standard_normal(shape).astype("float32")


def const(*shape, seed=0):
    return paddle.to_tensor(normal(*shape, seed=seed))


def leaf(*shape, seed=0):
    return paddle.to_tensor(normal(*shape, seed=seed), stop_gradient=False)


def ints(*values):
    return paddle.to_tensor(np.array(values, "int64"))


def now(x):
    return None if x is None else x.numpy().copy()


def filled(net):
    for i, each in enumerate(net.parameters()):
        if each.trainable:
            each.set_value(normal(*each.shape, seed=i) / 2)
    return net


def tensors_in(nest):
    return [x for each in nest for x in tensors_in(each)] if isinstance(nest, (list, tuple)) else [nest]


def weighted(outputs):
    return sum((y * const(*y.shape, seed=9)).sum() for y in tensors_in(outputs) if y.is_floating_point())


def raises(function):
    try:
        function()
    except Exception:
        return True
    return False


# backward()


@case
def gradients_add_up_until_cleared():
    x = leaf(3)
    seen = [x.grad]
    for clear in (lambda: None, lambda: None, x.clear_grad, lambda: x.clear_gradient(False)):
        (x * x).sum().backward()
        seen.append(now(x.grad))
        clear()
    return seen, x.grad


@case
def seed_and_retained_graph():
    x = leaf(3)
    y = x.exp() * x
    y.backward(const(3, seed=1), retain_graph=True)
    y.backward()
    return x.grad, raises(y.backward)


@case
def flags():
    x, c = leaf(3), const(3)
    with paddle.no_grad():
        off = x * 2, x[1:], x.reshape([3, 1])
    found = [x, c, x * c, c * c, x.detach(), x[0], x[1:], x.argmax(), x > 0, x.clone(), x.astype("float64"), *off]
    found += [paddle.zeros_like(x), paddle.to_tensor(x), paddle.assign(x), x.floor(), *x.split(3), *x]
    return [(each.stop_gradient, each.is_leaf) for each in found]


@case
def intermediate_becomes_a_leaf():
    x = leaf(3)
    y = (x * 2).detach()
    y.stop_gradient = False
    (y * y * x).sum().backward()
    return x.grad, y.grad


@case
def stopped_intermediate_is_started_again():
    x = leaf(3)
    y = x * 2
    y.stop_gradient = True
    y.stop_gradient = False
    (y * y).sum().backward()
    return x.grad


@case
def view_of_a_constant_becomes_a_leaf():
    x = const(6).reshape([2, 3])
    x.stop_gradient = False
    (x * x[0]).sum().backward()
    return x.grad, paddle.grad((x**3).sum(), x)


@case
def update_by_hand():
    w = leaf(3)
    for update in (lambda: w.set_value(w - 0.1 * w.grad), lambda: w.subtract_(0.1 * w.grad)) * 2:
        (w**2).sum().backward()
        with paddle.no_grad():
            update()
        w.clear_grad()
    return w, w.stop_gradient


@case
def gradient_is_written_in_place():
    w = leaf(3)
    (w**2).sum().backward()
    with paddle.no_grad():
        w.grad.scale_(0.5)
        w.grad[0] = 7
    first = now(w.grad)
    (w**2).sum().backward()
    return first, w.grad


@case
def frozen_layer():
    net = small()
    net[0].weight.stop_gradient, net[2].bias.trainable = True, False
    net(const(4, 3)).sum().backward()
    return [each.grad for each in net.parameters()]


@case
def copied_layer_has_its_own_gradients():
    net = small()
    twin = copy.deepcopy(net)
    twin(const(4, 3)).sum().backward()
    return [each.grad for each in net.parameters() + twin.parameters()]


@case
def parameter_made_from_a_result():
    x, layer = leaf(3, 2), nn.Linear(3, 2)
    made = paddle.create_parameter([3, 2], "float32", default_initializer=nn.initializer.Assign(x * 2))
    layer.weight.set_value(x * 3)
    (made * layer.weight).sum().backward()
    return x.grad, made.grad, layer.weight.grad


@case
def no_grad_is_reused_and_decorates_generators():
    block, x = paddle.no_grad(), leaf(2)

    def doubled():
        yield x * 2

    with block:
        first = x * 2
    with block:
        second = x * 2
    return [each.stop_gradient for each in (first, second, *block(doubled)(), x * 2)]


@case
def results_reach_numpy():
    y = leaf(3) * 2
    return float(y.sum()), np.array(y), y.tolist(), f"{y[0]:.2f}", np.mean([float(x) for x in y]), bool(y[0] > 0)


def through(function):
    x = leaf(2, 3)
    y = function(x)
    weighted(y).backward()
    return y, x.grad


def assigned(y, key, value):
    y[key] = value
    return y


def stopped(y):
    y.stop_gradient = True
    return y


def augmented(x):
    y = x * 1
    before = y
    y += x
    y *= x
    return before, y


def filled_in_a_loop(x):
    y = paddle.zeros([3, 2])
    for i in range(3):
        y[i] = x[:, i] * (y[i - 1].clone() + 1)
    return y


def enabled_again(x):
    with paddle.no_grad():
        a = x * 2
        with paddle.enable_grad():
            b = x * a
    with paddle.set_grad_enabled(False):
        c = b * 2
    return b * c


def stopped_after_use(x):
    y = x * 2
    z = y * y
    return z + stopped(y) * x


cases(through)(
    detach=lambda x: x * x.detach(),
    data=lambda x: x * x.data,
    stop_gradient=lambda x: x * stopped(x * 2),
    stopped_view=lambda x: x * stopped(x[0]),
    view_of_stopped=lambda x: x * stopped(x * 2)[0],
    no_grad=lambda x: x * paddle.no_grad()(lambda: x * 2)(),
    no_grad_view=lambda x: x * paddle.no_grad()(lambda: x[0])(),
    to_tensor=lambda x: x * paddle.to_tensor(x),
    enabled_again=enabled_again,
    views=lambda x: x.T[1:].reshape([-1]) * x.flatten()[::-1][:4],
    indices=lambda x: (x[ints(1, 1, 0)], x[x > 0], x[0, 1], x[..., None]),
    iteration=lambda x: [a * b for a, b, _ in x],
    reversed_iteration=lambda x: [row * i for i, row in enumerate(reversed(x))],
    builtins=lambda x: sum(x) * max(x[0]) + abs(-x),
    numpy_scalars=lambda x: np.float32(2) * x + x / np.sqrt(2),
    item=lambda x: assigned(x * 2, 0, x[1] ** 2),
    item_number=lambda x: assigned(x * 2, (0, 1), 3.0),
    item_mask=lambda x: assigned(x * 2, x > 0, 0.0),
    item_indices=lambda x: assigned(x * 2, ints(1), x[:1] ** 2),
    item_of_constant=lambda x: assigned(paddle.ones([3, 3]), slice(1, 3), x * x),
    item_of_stopped=lambda x: x * assigned(stopped(x * 2), 0, 1.0),
    copied=lambda x: x * paddle.zeros([2, 3]).copy_(x),
    constants=lambda x: [paddle.full([3], x[0, 0]) * x, x.clip(x[0, 1]), x.scale(x[0, 2])],
    labels=lambda x: [f(x.sigmoid(), F.softmax(x)) for f in (F.kl_div, F.binary_cross_entropy, nn.BCEWithLogitsLoss())],
    stopped_after_use=stopped_after_use,
    item_in_a_loop=filled_in_a_loop,
    augmented=augmented,
    in_place=lambda x: (x * 2).add_(x).scale_(0.5).subtract_(x * x).tanh_(),
    in_place_clip=lambda x: (x * 2).clip_(-1, 1),
    in_place_of_constant=lambda x: paddle.ones([2, 3]).add_(x * x),
    zeroed=lambda x: (x * 2).zero_() + x,
    assign=lambda x: paddle.assign(x * x, paddle.zeros([2, 3])),
    casts=lambda x: x.astype("float64").square().astype("float32"),
    rounding=lambda x: x.floor() + x.round() + x.sign(),
    ties_of_max=lambda x: (x * 0 + 1 + x - x.detach()).round().max() + (x - x.detach()).max(1),
    ties_of_amax=lambda x: (x - x.detach()).amax(1),
    ties_of_maximum=lambda x: (paddle.maximum(x, x.detach()), paddle.minimum(x, x.detach())),
    kinks=lambda x: [f(x - x.detach()) for f in (F.relu, F.leaky_relu, paddle.abs, F.relu6, F.elu, paddle.norm)],
    edges_of_clip=lambda x: (x - x.detach()).clip(0, 1),
)


@case
def grad_leaves_dot_grad_alone():
    x, w, unused = leaf(3), leaf(3, seed=1), leaf(2)
    h = x * w
    found = paddle.grad([h.sin(), (h * x).sum()], [x, h, unused], [const(3), None], allow_unused=True)
    return found, [x.grad, w.grad], found[0].stop_gradient, raises(lambda: paddle.grad(x * 2, unused))


@case
def grad_of_grad():
    x = leaf(3)
    (first,) = paddle.grad(x**4, x, create_graph=True)
    (second,) = paddle.grad(first, x, create_graph=True)
    return first, second, paddle.grad(second, x), first.stop_gradient


@case
def gradient_penalty():
    net, x = small(), leaf(4, 3)
    y = net(x)
    (slope,) = paddle.grad(y, x, create_graph=True)
    (y.mean() + (slope**2).sum()).backward()
    return [each.grad for each in net.parameters()], x.grad


@case
def grad_without_recording():
    x = leaf(3)
    y = x**3
    with paddle.no_grad():
        return paddle.grad(y, x, retain_graph=True), paddle.grad(y, x)


# Optimizers


def small(**attrs):
    return filled(nn.Sequential(nn.Linear(3, 4, **attrs), nn.Tanh(), nn.Linear(4, 2)))


def steps(net, optimizer, count=4, schedule=None):
    for i in range(count):
        F.mse_loss(net(const(5, 3, seed=i)), const(5, 2, seed=i)).backward()
        optimizer.step()
        optimizer.clear_grad()
        if schedule is not None:
            schedule.step()
    return [now(each) for each in net.parameters()]


def state_of(optimizer, net):
    """By the place of each parameter, since names count the layers that were made before."""
    state = optimizer.state_dict()
    named = [{k[len(x.name) :]: v for k, v in state.items() if k.startswith(x.name)} for x in net.parameters()]
    return [dict(sorted(each.items())) for each in named], state.get("LR_Scheduler")


def optimizer(make):
    net = small()
    made = make(net.parameters())
    return steps(net, made), state_of(made, net)


def groups(p, **options):
    return [{"params": p[:2], **options}, {"params": p[2:]}]


L1, L2 = paddle.regularizer.L1Decay, paddle.regularizer.L2Decay
cases(optimizer)(
    sgd=lambda p: optim.SGD(parameters=p),
    sgd_decay=lambda p: optim.SGD(0.1, p, 0.1),
    sgd_l1=lambda p: optim.SGD(0.1, p, L1(0.1)),
    sgd_groups=lambda p: optim.SGD(0.1, groups(p, learning_rate=0.5, weight_decay=0.3), 0.1),
    momentum=lambda p: optim.Momentum(parameters=p),
    momentum_nesterov=lambda p: optim.Momentum(0.1, 0.8, p, True, L2(0.1)),
    momentum_l1=lambda p: optim.Momentum(0.1, 0.8, p, weight_decay=L1(0.1)),
    momentum_groups=lambda p: optim.Momentum(0.1, 0.8, groups(p, momentum=0.5, weight_decay=0.3), weight_decay=0.1),
    adam=lambda p: optim.Adam(parameters=p),
    adam_options=lambda p: optim.Adam(0.1, 0.8, 0.9, 0.01, p, 0.1),
    adam_amsgrad=lambda p: optim.Adam(0.1, 0.5, 0.5, parameters=p, amsgrad=True),
    adam_groups=lambda p: optim.Adam(0.1, parameters=groups(p, learning_rate=0.1, beta1=0.5, weight_decay=0.3)),
    adamw=lambda p: optim.AdamW(0.1, parameters=p),
    adamw_options=lambda p: optim.AdamW(0.1, 0.8, 0.9, 0.01, p, 0.5, apply_decay_param_fun=lambda name: ".w" in name),
    adamw_groups=lambda p: optim.AdamW(0.1, parameters=groups(p, learning_rate=0.5, weight_decay=0.3)),
    clip_global=lambda p: optim.SGD(0.5, p, 0.1, nn.ClipGradByGlobalNorm(0.2)),
    clip_norm=lambda p: optim.SGD(0.5, p, grad_clip=nn.ClipGradByNorm(0.2)),
    clip_value=lambda p: optim.SGD(0.5, p, grad_clip=nn.ClipGradByValue(0.1, -0.05)),
    clip_groups=lambda p: optim.SGD(0.5, groups(p), grad_clip=nn.ClipGradByGlobalNorm(0.2)),
    clip_of_a_group=lambda p: optim.SGD(0.5, groups(p, grad_clip=nn.ClipGradByGlobalNorm(0.2))),
)


def attributes(kind):
    weight = paddle.ParamAttr(learning_rate=0.3, regularizer=L2(0.5))
    net = small(weight_attr=weight, bias_attr=paddle.ParamAttr(need_clip=False, regularizer=L1(0.2)))
    return steps(net, kind(0.1, parameters=net.parameters(), weight_decay=0.1, grad_clip=nn.ClipGradByGlobalNorm(0.2)))


cases(attributes)(sgd=optim.SGD, momentum=optim.Momentum, adam=optim.Adam, adamw=optim.AdamW)


@case
def attributes_in_a_group():
    net = small(weight_attr=paddle.ParamAttr(learning_rate=0.3, regularizer=L2(0.5)))
    return [steps(net, optim.SGD(0.1, groups(net.parameters(), **x))) for x in ({}, {"learning_rate": 0.5})]


def idle_parameter(set_to_zero):
    a, b = leaf(2), leaf(2, seed=1)
    made = optim.Adam(0.1, parameters=[a, b])
    for i in range(5):
        (a * a + (b * b if i % 2 else 0)).sum().backward()
        made.step()
        made.clear_grad(set_to_zero)
    return a, b, b.grad


cases(idle_parameter)(zeroed=True, dropped=False)


@case
def minimize_and_set_lr():
    net = small()
    made = optim.SGD(0.1, net.parameters())
    made.set_lr(0.25)
    loss = net(const(4, 3)).square().mean()
    loss.backward()
    made.minimize(loss)
    return made.get_lr(), net.parameters(), [each.grad for each in net.parameters()]


@case
def gradients_after_a_clipped_step():
    found = []
    for kind in (nn.ClipGradByGlobalNorm, nn.ClipGradByNorm, nn.ClipGradByValue):
        x = leaf(3)
        (x * x).sum().backward()
        optim.SGD(0.1, [x], 0.1, kind(0.5)).step()
        found.append(x.grad)
    return found


@case
def view_is_optimized():
    x = const(6).reshape([2, 3])
    x.stop_gradient = False
    made = optim.Adam(0.1, parameters=[x])
    for _ in range(3):
        (x * x).sum().backward()
        made.step()
        made.clear_grad()
    return x


@case
def two_optimizers_take_turns():
    maker, critic = filled(nn.Linear(2, 3)), small()
    first, second = (optim.Adam(0.1, parameters=each.parameters()) for each in (maker, critic))
    for i in range(3):
        fake = maker(const(4, 2, seed=i))
        critic(fake.detach()).mean().backward()
        second.step(), second.clear_grad()
        critic(fake).square().mean().backward()
        first.step(), first.clear_grad()
    return maker.parameters(), critic.parameters()


def schedule(make):
    made, resumed, rates = make(), make(), []
    for _ in range(9):
        rates.append(float(made()))
        made.step()
    resumed.set_state_dict(made.state_dict())
    resumed.step()
    made.step(4)
    return rates, float(resumed()), float(made()), made.last_epoch, sorted(made.state_dict())


class Halving(lr.LRScheduler):
    def get_lr(self):
        return self.base_lr / 2**self.last_epoch


cases(schedule)(
    step=lambda: lr.StepDecay(0.5, 2),
    step_later=lambda: lr.StepDecay(0.5, 2, 0.8, 3),
    multi_step=lambda: lr.MultiStepDecay(0.5, [2, 5], 0.5),
    piecewise=lambda: lr.PiecewiseDecay([2, 5], [0.5, 0.2, 0.1]),
    exponential=lambda: lr.ExponentialDecay(0.5, 0.9),
    natural=lambda: lr.NaturalExpDecay(0.5, 0.1),
    inverse_time=lambda: lr.InverseTimeDecay(0.5, 0.1),
    function=lambda: lr.LambdaDecay(0.5, lambda n: 0.9**n),
    cosine=lambda: lr.CosineAnnealingDecay(0.5, 3, 0.1),
    noam=lambda: lr.NoamDecay(16, 3, 2.0),
    polynomial=lambda: lr.PolynomialDecay(0.5, 4, power=2.0),
    polynomial_cycle=lambda: lr.PolynomialDecay(0.5, 3, 0.1, cycle=True),
    warmup=lambda: lr.LinearWarmup(0.5, 3, 0.1, 0.4),
    warmup_cosine=lambda: lr.LinearWarmup(lr.CosineAnnealingDecay(0.5, 8), 3, 0.0, 0.5),
    own=lambda: Halving(0.5),
)


def plateau(options):
    made, rates = lr.ReduceOnPlateau(1.0, factor=0.5, patience=1, **options), []
    for value in (3, 2, 2, 2.5, 1.95, 2, 4, 4, 4, 1, 1, 1, 1, 1):
        made.step(np.array([value], float) if options else paddle.to_tensor(float(value)))
        rates.append(made())
    return rates, made.last_epoch, made.num_bad_epochs


cases(plateau)(
    plain={}, highest={"mode": "max", "cooldown": 2}, floor={"threshold": 0.1, "threshold_mode": "abs", "min_lr": 0.2}
)


# Layers


def layer(row):
    make, *inputs = row
    net = make()
    start = [(name, list(x.shape), x.stop_gradient, x.name.split(".")[1]) for name, x in net.state_dict().items()]
    start += [float(x.mean()) for x in net.parameters() if x.size > 1 and x.min() == x.max()]
    filled(net)
    given = [leaf(*each, seed=i) if isinstance(each, tuple) else each() for i, each in enumerate(inputs)]
    y = net(*given)
    weighted(y).backward()
    grads = [x.grad for x in (*given, *net.parameters()) if isinstance(x, paddle.Tensor) and not x.stop_gradient]
    net.eval()
    return start, y, grads, [x for x in net.parameters() if not x.trainable], net(*given)


IMAGES, SEQUENCES = (2, 2, 4, 5), (2, 3, 4)
cases(layer)(
    linear=(lambda: nn.Linear(4, 2), SEQUENCES),
    embedding=(lambda: nn.Embedding(4, 2, padding_idx=1), lambda: ints(0, 1, 3, 3)),
    conv1d=(lambda: nn.Conv1D(3, 2, 2, 2, 1), SEQUENCES),
    conv1d_last=(lambda: nn.Conv1D(4, 2, 2, padding=[1, 0], data_format="NLC"), SEQUENCES),
    conv2d=(lambda: nn.Conv2D(2, 4, (2, 3), (2, 1), (1, 2), groups=2), IMAGES),
    conv2d_same=(lambda: nn.Conv2D(2, 1, 2, 2, "SAME", bias_attr=False), IMAGES),
    conv2d_sides=(lambda: nn.Conv2D(2, 1, 2, padding=[1, 0, 2, 1], dilation=2), IMAGES),
    conv2d_last=(lambda: nn.Conv2D(5, 1, 2, data_format="NHWC"), IMAGES),
    conv3d=(lambda: nn.Conv3D(1, 2, 2, 2, 1), (1, 1, 2, 3, 3)),
    conv2d_transpose=(lambda: nn.Conv2DTranspose(2, 4, 3, 2, 1, 1, groups=2), (1, 2, 2, 2)),
    conv2d_transpose_dilated=(lambda: nn.Conv2DTranspose(2, 1, 2, 1, [1, 0], 0, 2), (1, 2, 2, 2)),
    batch_norm1d=(lambda: nn.BatchNorm1D(3), (4, 3)),
    batch_norm1d_of_one=(lambda: nn.BatchNorm1D(3), (1, 3)),
    batch_norm1d_last=(lambda: nn.BatchNorm1D(4, data_format="NLC"), SEQUENCES),
    batch_norm2d=(lambda: nn.BatchNorm2D(2, 0.7, 0.01), IMAGES),
    batch_norm2d_last=(lambda: nn.BatchNorm2D(5, data_format="NHWC"), IMAGES),
    batch_norm2d_global=(lambda: nn.BatchNorm2D(2, use_global_stats=True), IMAGES),
    batch_norm2d_local=(lambda: nn.BatchNorm2D(2, use_global_stats=False), IMAGES),
    batch_norm2d_plain=(lambda: nn.BatchNorm2D(2, weight_attr=False, bias_attr=False), IMAGES),
    batch_norm3d=(lambda: nn.BatchNorm3D(2), (2, 2, 1, 2, 2)),
    layer_norm=(lambda: nn.LayerNorm([3, 4]), SEQUENCES),
    group_norm=(lambda: nn.GroupNorm(2, 4), (2, 4, 2, 2)),
    max_pool=(lambda: nn.MaxPool2D(3, 2, 1, ceil_mode=True), IMAGES),
    max_pool_mask=(lambda: nn.MaxPool2D(2, return_mask=True), IMAGES),
    max_pool_same=(lambda: nn.MaxPool2D(2, padding="SAME"), IMAGES),
    avg_pool=(lambda: nn.AvgPool2D(3, 2, 1), IMAGES),
    avg_pool_ceil=(lambda: nn.AvgPool2D(3, 2, 1, True, False), IMAGES),
    avg_pool_sides=(lambda: nn.AvgPool2D(2, 2, [1, 0, 0, 1]), IMAGES),
    adaptive_pool=(lambda: nn.AdaptiveAvgPool2D((3, 2)), IMAGES),
    upsample=(lambda: nn.Upsample(scale_factor=2), (1, 1, 2, 3)),
    upsample_bilinear=(lambda: nn.Upsample([3, 5], mode="bilinear"), (1, 1, 2, 3)),
    gru=(lambda: nn.GRU(4, 2), SEQUENCES),
    gru_state=(lambda: nn.GRU(4, 2, 2, time_major=True), SEQUENCES, (2, 3, 2)),
    lstm=(lambda: nn.LSTM(4, 2), SEQUENCES, lambda: (const(1, 2, 2), const(1, 2, 2, seed=1))),
    lstm_both_ways=(lambda: nn.LSTM(4, 2, 2, "bidirect"), SEQUENCES, lambda: None, lambda: ints(3, 2)),
    attention=(lambda: nn.MultiHeadAttention(4, 2), SEQUENCES),
    attention_across=(lambda: nn.MultiHeadAttention(4, 2, 0.0, 3, 2, True), SEQUENCES, (2, 2, 3), (2, 2, 2)),
    attention_masked=(
        lambda: nn.MultiHeadAttention(4, 2),
        *[SEQUENCES] * 3,
        lambda: paddle.to_tensor(np.tri(3, dtype=bool)),
    ),
    attention_to_nothing=(lambda: nn.MultiHeadAttention(4, 2), *[SEQUENCES] * 3, lambda: ints([1], [0], [1])),
    attention_biased=(lambda: nn.MultiHeadAttention(4, 2), *[SEQUENCES] * 3, lambda: const(2, 1, 1, 3)),
    cross_entropy=(lambda: nn.CrossEntropyLoss(const(3).abs(), 1), (4, 3), lambda: ints(0, 1, 2, 2)),
    nll=(lambda: nn.NLLLoss(const(3).abs(), 1), (4, 3), lambda: ints(0, 1, 2, 2)),
    kl=(lambda: nn.KLDivLoss("batchmean"), (2, 3), lambda: F.softmax(const(2, 3))),
    smooth_l1=(lambda: nn.SmoothL1Loss("sum", 0.5), (2, 3), (2, 3)),
    logits=(lambda: nn.BCEWithLogitsLoss(const(3).abs(), "sum", const(3).exp()), (2, 3), lambda: const(2, 3).sigmoid()),
)


def function(row):
    f, *shapes = row
    given = [leaf(*each, seed=i) for i, each in enumerate(shapes)]
    y = f(*given)
    weighted(y).backward()
    return y, [each.grad for each in given]


ACTIVATIONS = "relu relu6 hardtanh hardswish mish softsign selu leaky_relu elu sigmoid log_sigmoid tanh silu swish gelu"
ACTIVATIONS += " softplus softmax log_softmax normalize"
cases(function)(
    **{name: (lambda x, name=name: getattr(F, name)(4 * x), (2, 4)) for name in ACTIVATIONS.split()},
    **{
        name: (getattr(F, name), (2, 3), (2, 3)) for name in "mse_loss l1_loss smooth_l1_loss square_error_cost".split()
    },
    cosine=(F.cosine_similarity, (2, 3), (2, 3)),
    kl=(lambda x: F.kl_div(x, F.relu(const(2, 3))), (2, 3)),
    binary=(lambda x: F.binary_cross_entropy(x.sigmoid(), const(2, 3).sigmoid(), const(3).abs()), (2, 3)),
    labels_in_a_column=(lambda x: F.cross_entropy(x, ints([0], [2]), reduction="none"), (2, 3)),
    nll_of_a_column=(lambda x: F.nll_loss(x, ints([0], [2])), (2, 3)),
    labels_flat=(lambda x: F.cross_entropy(x, ints(0, 2), reduction="none"), (2, 3)),
    labels_of_sequences=(lambda x: F.cross_entropy(x, ints([0, 3, 1], [2, 1, 1]), ignore_index=1), SEQUENCES),
    labels_soft=(lambda x, y: F.cross_entropy(x, F.softmax(y), soft_label=True, reduction="none"), (2, 3), (2, 3)),
    probabilities=(lambda x: F.cross_entropy(F.softmax(x), ints(0, 2), use_softmax=False), (2, 3)),
    pad=(lambda x: F.pad(x, [1, 0, 0, 2], value=2.0), (1, 1, 2, 3)),
    pad_all=(lambda x: F.pad(x, [1, 0, 0, 2]), (2, 3)),
    pad_last=(lambda x: F.pad(x, [1, 2]), (1, 2, 3)),
    pad_channels_last=(lambda x: F.pad(x, [1, 0, 0, 1], data_format="NHWC"), (1, 2, 3, 1)),
    **{
        mode: (partial(F.pad, pad=[2, 1, 0, 1], mode=mode), (1, 1, 2, 3))
        for mode in ("reflect", "replicate", "circular")
    },
    nearest=(lambda x: F.interpolate(x, [3, 4]), (1, 1, 2, 3)),
    corners=(lambda x: F.interpolate(x, [3, 4], mode="bilinear", align_corners=True), (1, 1, 2, 3)),
    fraction=(lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"), (1, 1, 3, 3)),
    bicubic=(lambda x: F.interpolate(x, [3, 4], mode="bicubic"), (1, 1, 2, 3)),
    linear_resize=(lambda x: F.interpolate(x, [5], mode="linear"), (1, 2, 3)),
    area=(lambda x: F.interpolate(x, [2, 2], mode="area"), (1, 1, 3, 5)),
    transposed=(lambda x, w: F.conv2d_transpose(x, w, None, 2, 1, 1, 2), (1, 2, 2, 2), (2, 1, 2, 2)),
    attention=(partial(F.scaled_dot_product_attention, is_causal=True), *[(1, 3, 2, 2)] * 3),
    dropout_off=(lambda x: F.dropout(x, 0.25, training=False, mode="downscale_in_infer"), (2, 3)),
)


@case
def batch_norm_trains():
    net = filled(nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1D(2)))
    return steps(net, optim.Momentum(0.1, parameters=net.parameters(), weight_decay=0.1))


@case
def batch_norm_counts_without_gradients():
    net = nn.BatchNorm1D(3)
    with paddle.no_grad():
        return net(const(4, 3)), net._mean, net._variance


@case
def batch_norm_after_unfreezing_all():
    net = filled(nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1D(2)))
    for each in net.parameters():
        each.stop_gradient = False
    return steps(net, optim.SGD(0.1, net.parameters()))


@case
def state_is_carried_between_steps():
    net, state = filled(nn.LSTM(4, 2)), None
    made = optim.SGD(0.1, net.parameters())
    for i in range(3):
        y, state = net(const(2, 3, 4, seed=i), state)
        state = [each.detach() for each in state]
        y.sum().backward()
        made.step(), made.clear_grad()
    return net.parameters()


# jit.to_static


def branch(x):
    if x.sum() > 0:  # noqa: SIM108
        y = x * x
    else:
        y = x.sin()
    return y


def doubling(x):
    y = x * 1
    while y.abs().sum() < 20:
        y = y * 2 + x
    return y


def counted(x):
    y = x * 1
    for _ in range((x > 0).astype("int64").sum()):
        y = y.tanh() + x
    return y


def rows(x):
    y = paddle.zeros([3])
    for row in x:
        y = y * 2 + row * row
    return y


def static(f):
    compiled = paddle.jit.to_static(f)
    return through(compiled), through(lambda x: compiled(-x))


cases(static)(branch=branch, doubling=doubling, counted=counted, rows=rows)


class Gated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = nn.Linear(3, 2, bias_attr=False), nn.BatchNorm1D(2), nn.Linear(2, 2)

    def forward(self, x):
        y = self.norm(self.first(x))
        if x.mean() > 0:
            y = self.second(y)
        return y


class Decorated(Gated):
    @paddle.jit.to_static(input_spec=[paddle.static.InputSpec([None, 3])])
    def forward(self, x):
        return self.second(self.first(x).tanh())


def static_layer(make):
    net = filled(make())
    return steps(net, optim.SGD(0.1, net.parameters()))


cases(static_layer)(wrapped=lambda: paddle.jit.to_static(Gated()), decorated=Decorated)


# Data


class Points(io.Dataset):
    def __init__(self, count=10):
        self.x = normal(count, 3)

    def __getitem__(self, i):
        return self.x[i], np.array([self.x[i, 0] > 0], "int64")

    def __len__(self):
        return len(self.x)


class Records(Points):
    def __getitem__(self, i):
        return {"x": self.x[i], "n": int(i), "f": i / 2, "pair": (np.float32(i), np.uint8(i)), "name": f"n{i}"}


class Stream(io.IterableDataset):
    def __iter__(self):
        return iter(normal(5, 2))


def loader(make):
    made = make()
    return [[*iter(made)], [*iter(made())]], raises(lambda: len(made)) or len(made)


cases(loader)(
    plain=lambda: io.DataLoader(Points(5), batch_size=2),
    whole_batches=lambda: io.DataLoader(Points(5), batch_size=2, drop_last=True),
    shuffled=lambda: io.DataLoader(Points(5), batch_size=2, shuffle=True),
    records=lambda: io.DataLoader(Records(3), batch_size=2),
    tensors=lambda: io.DataLoader(io.TensorDataset([const(3, 2), ints(4, 5, 6)]), batch_size=2),
    one_tensor=lambda: io.DataLoader(io.TensorDataset([const(3, 2)]), batch_size=2),
    stream=lambda: io.DataLoader(Stream(), batch_size=2),
    unbatched=lambda: io.DataLoader(Points(2), batch_size=None),
    collated=lambda: io.DataLoader(Points(3), batch_size=2, collate_fn=lambda xs: np.stack([x for x, _ in xs])),
    numbers=lambda: io.DataLoader(Points(3), batch_size=2, collate_fn=lambda xs: (xs[0][0], len(xs))),
    subset=lambda: io.DataLoader(io.Subset(Points(), [7, 1, 3]), batch_size=2),
    sampled=lambda: io.DataLoader(
        Points(), batch_sampler=io.BatchSampler(sampler=io.RandomSampler(Points(), True, 3), batch_size=2)
    ),
    by_epoch=lambda: io.DataLoader(Points(5), batch_sampler=io.DistributedBatchSampler(Points(5), 2, shuffle=True)),
)


@case
def split_lengths():
    return [[len(x) for x in io.random_split(Points(), lengths)] for lengths in ([3, 7], [0.25, 0.25, 0.5])]


def transform(make):
    from PIL import Image

    image = np.random.RandomState(0).randint(0, 256, (4, 5, 3)).astype("uint8")
    found = [make()(each) for each in (image, Image.fromarray(image), image.astype("float32"))]
    return [(isinstance(x, paddle.Tensor), isinstance(x, np.ndarray), np.array(x)) for x in found]


cases(transform)(
    to_tensor=T.ToTensor,
    transpose=T.Transpose,
    normalize=lambda: T.Normalize([1, 2, 3], [4, 5, 6], "HWC"),
    resize=lambda: T.Resize((3, 4)),
    resize_shorter=lambda: T.Resize(3, "nearest"),
    center_crop=lambda: T.CenterCrop((3, 2)),
    random_crop=lambda: T.RandomCrop(3, 1),
    pad=lambda: T.Pad((1, 0), (7, 8, 9)),
    pad_reflect=lambda: T.Pad((1, 0, 0, 2), padding_mode="reflect"),
    flips=lambda: T.Compose([T.RandomHorizontalFlip(), T.RandomVerticalFlip(0.6)]),
    of_tensors=lambda: T.Compose([T.ToTensor(), T.Normalize(0.5, 0.25), T.CenterCrop(3), T.RandomHorizontalFlip(1)]),
    resized_tensor=lambda: T.Compose([T.ToTensor(), T.Resize((3, 4)), T.Pad(1)]),
)


# Model


class Log(paddle.callbacks.Callback):
    def __init__(self):
        self.seen = []

    def on_train_batch_end(self, step, logs=None):
        self.seen.append([step, logs["loss"], float(logs["acc"])])

    def on_epoch_end(self, epoch, logs=None):
        self.seen.append(["epoch", epoch])

    def on_eval_end(self, logs=None):
        self.seen.append(["eval", logs["loss"], float(logs["acc"])])


def prepared(metrics=None):
    model = paddle.Model(small())
    made = optim.Adam(lr.StepDecay(0.1, 2, 0.5), parameters=model.parameters())
    model.prepare(made, nn.CrossEntropyLoss(), metrics or paddle.metric.Accuracy())
    return model


def fit(options):
    model, log, options = prepared(), Log(), {"epochs": 2, "batch_size": 4, "verbose": 0, **options()}
    model.fit(**{"train_data": Points(), **options, "callbacks": [log, *options.get("callbacks", [])]})
    return log.seen, model.parameters()


cases(fit)(
    plain=dict,
    evaluated=lambda: {"eval_data": Points(6), "epochs": 3, "eval_freq": 2, "shuffle": False, "drop_last": True},
    loader=lambda: {"train_data": io.DataLoader(Points(), batch_size=5)},
    accumulated=lambda: {"accumulate_grad_batches": 2},
    few_steps=lambda: {"num_iters": 2},
    more_steps=lambda: {"num_iters": 5},
    by_epoch=lambda: {"epochs": 3, "callbacks": [paddle.callbacks.LRScheduler(False, True)]},
    stopped_early=lambda: {
        "eval_data": Points(6),
        "epochs": 5,
        "callbacks": [paddle.callbacks.EarlyStopping(patience=2, min_delta=1, verbose=0, save_best_model=False)],
    },
)


@case
def evaluate_and_predict():
    model = prepared(paddle.metric.Accuracy((1, 2)))
    scores = {key: np.array(x, float) for key, x in model.evaluate(Points(), 4, verbose=0).items()}
    return scores, model.predict(Points(5), 2, verbose=0), model.predict(Points(5), 2, stack_outputs=True, verbose=0)


@case
def single_batches():
    model, x, y = prepared(), normal(4, 3), np.array([[0], [1], [1], [0]])
    reports = model.train_batch([x], [y]), model.eval_batch([x], [y])
    return [(losses, [float(x) for x in scores]) for losses, scores in reports], model.predict_batch([x])


@case
def checkpoints_of_fit():
    with tempfile.TemporaryDirectory() as folder:
        model = prepared()
        model.fit(Points(), epochs=3, batch_size=5, save_dir=folder, save_freq=2, verbose=0)
        model.load(f"{folder}/0")
        model.fit(Points(), batch_size=5, verbose=0)
        return sorted(each.name for each in Path(folder).iterdir()), model.parameters()


@case
def accuracy_and_summary():
    top = [paddle.metric.accuracy(const(4, 3), ints([0], [1], [2], [0]), k) for k in (1, 2)]
    return top, {key: int(n) for key, n in paddle.summary(Gated(), (2, 3)).items()}


# Files

DTYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128 bfloat16".split()


def trainee():
    net = filled(nn.Sequential(nn.Linear(3, 4, bias_attr=False), nn.BatchNorm1D(4), nn.Tanh(), nn.Linear(4, 2)))
    rates = lr.LinearWarmup(lr.StepDecay(0.1, 1, 0.8), 2, 0.01, 0.1)
    return net, optim.AdamW(rates, parameters=net.parameters()), rates


def write_files(folder):
    paddle.save({x: paddle.to_tensor([[0.0, 1, 2]]).astype(x) for x in DTYPES}, f"{folder}/paddle_dtypes.pdparams")
    nest = {"epoch": 3, "name": "é", "list": [const(2), (const(), None, 0.5)], "inner": {"w": ints(1, 2)}}
    paddle.save(nest, f"{folder}/paddle_nest.pdparams")
    net, made, rates = trainee()
    steps(net, made, 3, rates)
    paddle.save(net.state_dict(), f"{folder}/paddle_net.pdparams")
    paddle.save(made.state_dict(), f"{folder}/paddle_net.pdopt")


@case
def training_that_the_files_interrupt():
    net, made, rates = trainee()
    return steps(net, made, 3, rates), steps(net, made, 3, rates)


if __name__ == "__main__":
    assert not paddle.__name__.startswith("eager"), "record with the real framework"
    write_files(DATA)
    results = {name: result_of(name) for name in CASES}
    outlines = json.dumps({name: [outline, len(numbers)] for name, (outline, numbers) in results.items()})
    numbers = np.concatenate([each for _, each in results.values()]).astype("float32")
    np.savez_compressed(DATA / "paddle.npz", outlines=outlines.encode(), numbers=numbers)
    print(f"recorded {len(results)} cases with Paddle {paddle.__version__}", file=sys.stderr)
