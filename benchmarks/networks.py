"""Training and running networks, beside PyTorch and ``jax.jit``."""

from collections.abc import Callable
from typing import Any

import numpy as np

import eager
from benchmarks.harness import Contestant, peer, race, report, torch_variants
from eager import nn, ops, optim
from eager.testing import assert_allclose


def stepper(opt: optim.Optimizer, loss: Callable[..., Any]) -> Callable[..., Any]:
    differentiated = eager.value_and_grad(loss, None, weights=opt.parameters)

    def step(*batch: Any) -> Any:
        value, grads = differentiated(*batch)
        opt(grads)
        return value

    return step


def torch_stepper(opt: Any, loss: Callable[[], Any]) -> Callable[[], Any]:
    def step() -> Any:
        opt.zero_grad()
        (value := loss()).backward()
        opt.step()
        return value.detach()

    return step


def _with_weights_of(torch: Any, net: nn.Cell, model: Any) -> Any:
    values = [torch.tensor(each.numpy()) for each in net.get_parameters()]
    model.load_state_dict(dict(zip(model.state_dict(), values, strict=True)))
    return model


def _jax_stepper(jax: Any, net: nn.Cell, x: Any, labels: Any) -> Callable[[], Any]:
    jnp = jax.numpy

    def loss(weights: Any, x: Any, labels: Any) -> Any:
        logits = jax.nn.relu(x @ weights[0].T + weights[1]) @ weights[2].T + weights[3]
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    def update(state: Any, x: Any, labels: Any) -> Any:
        weights, first, second, count = state
        value, grads = jax.value_and_grad(loss)(weights, x, labels)
        count += 1
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, grads)
        size, root = 1e-3 / (1 - 0.9**count), jnp.sqrt(1 - 0.999**count)
        weights = jax.tree.map(lambda p, m, v: p - size * m / (jnp.sqrt(v) / root + 1e-8), weights, first, second)
        return value, (weights, first, second, count)

    weights = [jnp.array(each.numpy()) for each in net.get_parameters()]
    state = (weights, *[[jnp.zeros_like(each) for each in weights] for _ in range(2)], jnp.zeros((), "f4"))
    compiled, batch = jax.jit(update, donate_argnums=0), (jnp.array(x), jnp.array(labels))

    def step() -> Any:
        nonlocal state
        value, state = compiled(state, *batch)
        return value.block_until_ready()

    return step


def small_network() -> None:
    if not (torch := peer("torch")):
        return
    rng = np.random.default_rng(0)
    # Each input has two labels, so the loss cannot reach 0 and leave the optimizers computing with subnormal numbers.
    x, labels = np.tile(rng.standard_normal((16, 64), "f4"), (2, 1)), rng.integers(0, 10, 32)
    batch, their_batch = (eager.array(x), eager.array(labels)), (torch.tensor(x), torch.tensor(labels))

    def fresh() -> nn.Cell:
        eager.random.seed(0)
        return nn.SequentialCell(nn.Dense(64, 128), nn.ReLU(), nn.Dense(128, 10))

    def ours(mode: Callable[..., Any]) -> Callable[[], Any]:
        net = fresh()
        step = mode(stepper(optim.Adam(net.trainable_params()), lambda x, labels: ops.cross_entropy(net(x), labels)))
        return lambda: step(*batch)

    layers = torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)
    net = fresh()
    model = _with_weights_of(torch, net, torch.nn.Sequential(*layers))
    one, their_one = eager.array(x[0]), torch.tensor(x[0])
    with torch.inference_mode():
        assert_allclose(net(one), model(their_one).numpy(), 1e-4, 1e-6)
        forward = race({"eager": lambda: net(one), "PyTorch": torch_variants(torch, lambda: model(their_one))})
    steps = {"eager": ours(lambda f: f), "jit": ours(eager.jit)}
    steps["PyTorch"] = torch_stepper(
        torch.optim.Adam(model.parameters()),
        lambda: torch.nn.functional.cross_entropy(model(their_batch[0]), their_batch[1]),
    )
    if jax := peer("jax"):
        steps["jax.jit"] = _jax_stepper(jax, net, x, labels)
    losses = [[float(step()) for _ in range(10)] for step in steps.values()]
    assert_allclose(losses[1:], [losses[0]] * (len(losses) - 1), 1e-4)
    times = race({**steps, "PyTorch": torch_variants(torch, steps["PyTorch"])})
    report("Adam step, 64-128-10, batch 32", times, "PyTorch", faster=4)
    if jax:
        report("the same under jit", {**times, "eager": times["jit"]}, "jax.jit", at_most=1)
    report("that network on one observation", forward, "PyTorch", faster=4)


def alexnet_block() -> None:
    if not (torch := peer("torch")):
        return
    net = nn.SequentialCell(nn.Conv2d(3, 96, 11, 4), nn.ReLU(), nn.LRN(2, 2.0, 1e-4, 0.75), nn.MaxPool2d(3, 2))
    layers = torch.nn.Conv2d(3, 96, 11, 4), torch.nn.ReLU(), torch.nn.LocalResponseNorm(5, 5e-4, 0.75, 2.0)
    model = _with_weights_of(torch, net, torch.nn.Sequential(*layers, torch.nn.MaxPool2d(3, 2)))
    images = np.random.default_rng(0).standard_normal((32, 3, 227, 227), "f4")
    x, their_x = eager.array(images), torch.tensor(images)
    ours = stepper(optim.SGD(net.trainable_params(), 0.1), lambda: (net(x) ** 2).mean())
    theirs = torch_stepper(torch.optim.SGD(model.parameters(), 0.1), lambda: (model(their_x) ** 2).mean())
    assert_allclose(*[[float(step()) for _ in range(3)] for step in (ours, theirs)], 1e-4)
    times = race({"eager": ours, "PyTorch": torch_variants(torch, theirs)})
    report("a step of AlexNet's first block, batch 32", times, "PyTorch", faster=2)


def exchange() -> None:
    sources = list(np.random.default_rng(0).standard_normal((200, 4096), "f4"))
    targets = [np.zeros_like(each) for each in sources]
    dst, src = (nn.ParameterTuple(map(eager.Parameter, each)) for each in (targets, sources))
    write = nn.BatchWrite()

    def loop() -> None:
        for target, source in zip(targets, sources, strict=True):
            target[...] = source

    def paid() -> None:
        """A batch copy shares memory until one side is written, so this forces the copy of each parameter."""
        write(dst, src)
        for each in src:
            each[0] = 0.0

    write(dst, src)
    assert_allclose(list(dst), sources, 0, 0)
    contestants: dict[str, Contestant] = {"eager": lambda: write(dst, src), "paid": paid, "a NumPy loop": loop}
    if torch := peer("torch"):
        sides = [[torch.tensor(each) for each in side] for side in (targets, sources)]
        contestants["_foreach_copy_"] = torch_variants(torch, lambda: torch._foreach_copy_(*sides))
    times = race(contestants)
    best = min(list(times)[2:], key=times.__getitem__)
    report("BatchWrite of 200 parameters of 16 KB", times, best, at_most=0.8)
    report("the same, and then a write to each source", {**times, "eager": times["paid"]}, best)


def resnet() -> None:
    if not (torch := peer("torch")):
        return
    from examples.resnet18 import ResNet18, timm_name, torch_logits

    net, image = ResNet18(), np.random.default_rng(0).standard_normal((1, 3, 224, 224), "f4")
    state = {timm_name(path): torch.tensor(each.numpy()) for path, each in net.state_dict().items()}
    x, their_x, compiled = eager.array(image), torch.tensor(image), eager.jit(net)
    with torch.inference_mode():
        assert_allclose([net(x), compiled(x)], [torch_logits(state, their_x).numpy()] * 2, 1e-3, 1e-4)
        theirs = torch_variants(torch, lambda: torch_logits(state, their_x))
        times = race({"eager": lambda: net(x), "jit": lambda: compiled(x), "PyTorch": theirs})
    report("ResNet-18 on one image", times, "PyTorch", at_most=2)
    report("the same under jit", {**times, "eager": times["jit"]}, "PyTorch")
