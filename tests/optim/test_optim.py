"""Optimizers, schedules and clipping, beside PyTorch's."""

import copy
import pickle

import numpy as np
import pytest
import torch
from devices import DEVICE

import eager
from eager import optim
from eager.testing import assert_allclose

START = [np.random.default_rng(0).standard_normal(shape) for shape in [(3, 4), (4,), ()]]
RULES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"weight_decay": 0.1, "eps": 1e-3}),
    ("AdamW", {}),
]


def parameters(dtype="f8", device="cpu"):
    return [eager.Parameter(eager.array(each, dtype, device=device), f"p{i}") for i, each in enumerate(START)]


def stepper(opt):
    gradients = eager.grad(lambda: sum(eager.sin(each).sum() for each in opt.parameters), None, weights=opt.parameters)
    return lambda: opt(gradients())


def pytorchs(make, schedule=None, steps=6):
    weights = [torch.tensor(each, requires_grad=True) for each in START]
    opt = make(weights)
    scheduler = schedule and schedule(opt)
    for _ in range(steps):
        opt.zero_grad()
        sum(torch.sin(each).sum() for each in weights).backward()
        opt.step()
        if scheduler:
            scheduler.step()
    return [each.detach().numpy() for each in weights]


def trained(opt, mode=lambda f: f, steps=6):
    step = mode(stepper(opt))
    for _ in range(steps):
        step()
    return list(opt.parameters)


@pytest.mark.parametrize(
    ("dtype", "device", "rtol"), [("f8", "cpu", 1e-10), ("f4", DEVICE, 1e-4)], ids=["cpu", "opencl"]
)
@pytest.mark.parametrize("mode", [lambda f: f, eager.fuse, eager.jit], ids=["eager", "fuse", "jit"])
@pytest.mark.parametrize(("name", "options"), RULES)
def test_each_rule_is_pytorchs(name, options, mode, dtype, device, rtol):
    found = trained(getattr(optim, name)(parameters(dtype, device), learning_rate=0.05, **options), mode)
    assert_allclose(
        found, pytorchs(lambda weights: getattr(torch.optim, name)(weights, lr=0.05, **options)), rtol, rtol
    )


def test_groups_override_the_defaults():
    def groups(weights):
        return [{"params": weights[:1], "lr": 0.2, "weight_decay": 0.0}, {"params": weights[1:]}]

    found = trained(optim.AdamW(groups(parameters()), 0.05, weight_decay=0.3))
    assert_allclose(found, pytorchs(lambda weights: torch.optim.AdamW(groups(weights), 0.05, weight_decay=0.3)), 1e-10)


@pytest.mark.parametrize("mode", [lambda f: f, eager.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (optim.CosineDecay(0.1, 8, 0.01), "CosineAnnealingLR", (8, 0.01)),
        (optim.LinearDecay(0.1, 4, 0.05), "LinearLR", (1, 0.5, 4)),
        (optim.ExponentialDecay(0.1, decay_rate=0.5, decay_steps=2, staircase=True), "StepLR", (2, 0.5)),
        (optim.Warmup(0.1, 4), "LinearLR", (0.25, 1, 3)),
    ],
)
def test_schedules_are_pytorchs(ours, theirs, options, mode):
    schedule = getattr(torch.optim.lr_scheduler, theirs)
    expected = pytorchs(lambda weights: torch.optim.SGD(weights, 0.1), lambda opt: schedule(opt, *options))
    assert_allclose(trained(optim.SGD(parameters(), ours), mode), expected, 1e-10)


def test_a_jitted_step_sees_a_new_rate_and_a_frozen_parameter():
    opt = optim.SGD(weights := parameters(), 1.0)
    step, ones = eager.jit(opt), [eager.ones_like(each) for each in weights]
    step(ones)
    opt.learning_rate, weights[1].requires_grad = 0.5, False
    step(ones)
    assert_allclose(weights, [START[0] - 1.5, START[1] - 1, START[2] - 1.5])


def test_clipping():
    grads, norm = list(map(eager.array, START)), np.sqrt(sum((each**2).sum() for each in START))
    assert_allclose(optim.clip_by_global_norm(grads, 0.5), [each * 0.5 / norm for each in START])
    assert_allclose(optim.clip_by_global_norm(grads, 100), START, 0, 0)
    assert_allclose(optim.clip_by_global_norm([eager.zeros(2)], 1), [np.zeros(2)], 0, 0)
    assert_allclose(optim.clip_by_value(grads, -0.1, 0.2), [each.clip(-0.1, 0.2) for each in START], 0, 0)


def test_an_update_is_one_pass_over_each_parameter():
    opt = optim.Adam([eager.Parameter(eager.ones(1234, "f4"))])
    listing = eager.jit(opt).explain([eager.ones(1234, "f4")])
    assert len([line for line in listing.splitlines() if "fused" in line and "1234" in line]) == 1, listing


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda opt: pickle.loads(pickle.dumps(opt))])
def test_a_copy_goes_on_as_the_original_does(duplicate):
    trained(opt := optim.Adam(parameters(), optim.CosineDecay(0.1, 20)))
    twin = duplicate(opt)
    assert_allclose(trained(twin), trained(opt), 0, 0)


def test_state_follows_the_parameters_to_a_device():
    nets = [eager.nn.Dense(2, 2, 1.0, 0.5) for _ in range(2)]
    opts = [optim.Adam(net.trainable_params(), 0.1) for net in nets]
    for opt in opts:
        trained(opt)
    nets[0].to_device(DEVICE)
    assert_allclose(*map(trained, opts), 1e-4)


@pytest.mark.parametrize(
    ("last", "error"),
    [([], ValueError), ([eager.ones(1)], ValueError), ([eager.ones((), "f4")], TypeError), ([None], TypeError)],
)
def test_a_bad_gradient_is_named_and_changes_nothing(last, error):
    opt = optim.Adam(weights := parameters())
    with pytest.raises(error, match="p2"):
        opt([eager.ones((3, 4)), eager.ones(4), *last])
    assert_allclose(weights, START, 0, 0)
    assert opt.step_count == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda weights: optim.SGD([]),
        lambda weights: optim.SGD(weights * 2),
        lambda weights: optim.SGD(weights, -1),
        lambda weights: optim.SGD(weights, nesterov=True),
        lambda weights: optim.Adam(weights, beta1=1),
        lambda weights: optim.Adam([{"params": weights, "momentum": 0.9}]),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ValueError):
        make(parameters())


@pytest.mark.parametrize(("name", "options"), RULES)
@pytest.mark.parametrize("rate", [0.05, lambda step: 0.1 / (1 + step)])
def test_the_functional_form_takes_the_same_steps_and_changes_nothing(name, options, rate):
    step = stepper(opt := getattr(optim, name)(parameters(), rate, **options))
    for _ in range(4):
        step()
    rule = optim.Functional(getattr(optim, name), rate, **options)
    gradient = eager.grad(lambda nest: sum(eager.sin(each).sum() for each in (*nest["w"], nest["b"])))

    def trained(nest):
        advance = lambda _, carry: rule.update(carry[0], gradient(carry[0]), carry[1])  # noqa: E731
        return eager.fori_loop(0, 4, advance, (nest, rule.init(nest)))[0]

    start = {"w": list(map(eager.array, START[:2])), "b": eager.array(START[2])}
    for found in (trained(start), eager.jit(trained)(start), trained(eager.tree_map(np.array, start))):
        assert_allclose([*found["w"], found["b"]], list(opt.parameters), rtol=1e-12)
    assert type(found["w"][0]) is np.ndarray
    rule.update(start, gradient(start), state := rule.init(start))
    assert_allclose([*start["w"], start["b"]], START)
    assert not eager.flatten(state)[0].any()


def test_the_functional_form_is_differentiable_and_checks_its_nests():
    sgd = optim.Functional(optim.SGD, 0.25, momentum=0.5)
    assert eager.grad(lambda x: sgd.update(x, x * x, sgd.init(x))[0])(1.0) == 0.5
    for grads, state in [([np.ones(3)], sgd.init([np.ones(2)])), ([], sgd.init([np.ones(2)])), ([np.ones(2)], {})]:
        with pytest.raises(ValueError):
            sgd.update([np.ones(2)], grads, state)
    with pytest.raises(TypeError, match="real floats"):
        sgd.init([np.arange(2)])


@pytest.mark.parametrize("amsgrad", [False, True])
def test_adam_step_is_pytorchs_adamw_with_epsilon_scaled(amsgrad):
    value, peer = eager.array(START[0]), torch.tensor(START[0], requires_grad=True)
    theirs = torch.optim.AdamW([peer], 0.1, (0.8, 0.5), 1e-3, 0.2, amsgrad)
    moments = [eager.zeros_like(value) for _ in range(2 + amsgrad)]
    for step, grad in enumerate(np.random.default_rng(1).standard_normal((5, 3, 4)), 1):
        powers, peer.grad = (0.8**step, 0.5**step), torch.tensor(grad)
        eps = 1e-3 * (1 - powers[1]) ** 0.5
        optim.adam_step(value, eager.array(grad), eager.array(0.1), moments, (0.8, 0.5), powers, eps, shrink=0.2)
        theirs.step()
    assert_allclose(value, peer.detach().numpy(), 1e-12)


@pytest.mark.parametrize("nesterov", [False, True])
def test_sgd_step_is_pytorchs_and_keeps_the_dtype(nesterov):
    value, peer = eager.array(START[0], "f4"), torch.tensor(START[0], requires_grad=True)
    theirs, velocity = torch.optim.SGD([peer], 0.1, 0.7, nesterov=nesterov), eager.zeros_like(value)
    for grad in np.random.default_rng(1).standard_normal((5, 3, 4)):
        peer.grad = torch.tensor(grad)
        optim.sgd_step(value, eager.array(grad), eager.array(0.1), velocity, 0.7, nesterov)
        theirs.step()
    assert value.dtype == np.float32
    assert_allclose(value, peer.detach().numpy(), 1e-5, 1e-6)


def test_a_step_with_a_bad_argument_writes_nothing():
    value, moments = eager.ones(3), [eager.ones(3), eager.ones(2)]
    with pytest.raises(ValueError, match="shape"):
        optim.adam_step(value, eager.ones(3), 0.1, moments)
    with pytest.raises(ValueError, match="velocity"):
        optim.sgd_step(value, eager.ones(3), 0.1, momentum=0.9)
    assert value.tolist() == moments[0].tolist() == [1, 1, 1]
