"""Layers and whole networks in float32, forward and backward, beside PyTorch at its best thread count."""

import copy
import multiprocessing
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import eager
from benchmarks.harness import peak_bytes, peer, race, report, torch_variants, verdict
from benchmarks.networks import stepper, torch_stepper
from eager import nn, ops, optim
from eager.testing import assert_allclose
from examples import gpt2, resnet18

# The shapes of an image and of a weight, the stride and the groups.
CONVOLUTIONS = {
    "3x3": ((32, 64, 56, 56), (64, 64, 3, 3), 1, 1),
    "1x1": ((32, 256, 28, 28), (64, 256, 1, 1), 1, 1),
    "strided": ((32, 64, 56, 56), (128, 64, 3, 3), 2, 1),
    "deep and small": ((32, 512, 7, 7), (512, 512, 3, 3), 1, 1),
    "depthwise": ((32, 144, 56, 56), (144, 1, 3, 3), 1, 144),
}
SMALL_GPT = {"n_embd": 256, "n_head": 4, "n_layer": 4, "n_positions": 128, "vocab_size": 2048}
DISTILGPT2 = {"n_embd": 768, "n_head": 12, "n_layer": 6, "n_positions": 1024, "vocab_size": 50257}


def _drawn(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, "f4")


def _assert_near(found: Any, expected: Any, share: float = 1e-4) -> None:
    expected = expected.detach().float().numpy()
    assert_allclose(found, expected, 0, share * abs(expected).max())


def _both_ways(torch: Any, work: str, call: Callable[..., Any], shapes: Any, most: float) -> None:
    """``call`` takes ``eager.ops`` or ``torch.nn.functional``, and then the arrays."""
    ours = [eager.array(_drawn(*shape)) for shape in shapes]
    theirs = [torch.tensor(each.numpy(), requires_grad=True) for each in ours]
    cotangent = eager.array(_drawn(1, *call(ops, *ours).shape)[0])
    their_cotangent = torch.tensor(cotangent.numpy())

    def with_eager() -> Any:
        y, pullback = eager.vjp(lambda *args: call(ops, *args), *ours)
        return y, *pullback(cotangent)

    def with_torch() -> Any:
        y = call(torch.nn.functional, *theirs)
        return y, *torch.autograd.grad(y, theirs, their_cotangent)

    for found, expected in zip(with_eager(), with_torch(), strict=True):
        _assert_near(found, expected)
    report(work, race({"eager": with_eager, "PyTorch": torch_variants(torch, with_torch)}), "PyTorch", at_most=most)


def convolutions() -> None:
    if torch := peer("torch"):
        for name, (image, weight, stride, groups) in CONVOLUTIONS.items():
            options = (None, stride, weight[-1] // 2, 1, groups)
            work = f"{name}, {image}"
            _both_ways(torch, work, lambda m, x, w, options=options: m.conv2d(x, w, *options), [image, weight], 1.2)


def functions() -> None:
    if not (torch := peer("torch")):
        return
    rows, image = (2048, 1024), (32, 64, 28, 28)
    _both_ways(torch, f"gelu, {rows}", lambda m, x: m.gelu(x), [rows], 1)
    _both_ways(torch, f"layer_norm, {rows}", lambda m, x, *p: m.layer_norm(x, rows[1:], *p), [rows, *[rows[1:]] * 2], 1)
    _both_ways(torch, f"softmax, {rows}", lambda m, x: m.softmax(x, -1), [rows], 1)
    shapes = [image, image[1:2], image[1:2]]
    _both_ways(torch, f"batch_norm, {image}", lambda m, x, *p: m.batch_norm(x, None, None, *p, True), shapes, 1)


def _torch_state(torch: Any, net: nn.Cell) -> dict[str, Any]:
    found = dict(net.parameters_and_names())
    return {path: torch.tensor(x.astype("f4").numpy(), requires_grad=x.requires_grad) for path, x in found.items()}


def _steps(net: nn.Cell, loss: Callable[[Any], Any], their_loss: Callable[[Any], Any], rule: str) -> dict[str, Any]:
    """A training step of each kind, from the same weights. ``loss`` takes the network, and ``their_loss`` a state."""
    import torch

    state, twin = _torch_state(torch, net), copy.deepcopy(net)
    opt, jitted = (getattr(optim, rule)(each.trainable_params(), 1e-3) for each in (net, twin))
    their_opt = getattr(torch.optim, rule)([each for each in state.values() if each.requires_grad], 1e-3)

    def imperative() -> Any:
        with eager.enable_grad():
            opt.zero_grad()
            (value := loss(net)).backward()
            opt.step()
        return value

    theirs = torch_stepper(their_opt, lambda: their_loss(state))
    return {"eager": imperative, "jit": eager.jit(stepper(jitted, lambda: loss(twin))), "PyTorch": theirs}


def _resnet() -> dict[str, Any]:
    import torch

    images, labels = _drawn(16, 3, 224, 224), np.arange(16)
    x, their_x, their_labels = eager.array(images), torch.tensor(images), torch.tensor(labels)

    def their_loss(state: Mapping[str, Any]) -> Any:
        logits = resnet18.torch_logits({resnet18.timm_name(path): x for path, x in state.items()}, their_x, True)
        return torch.nn.functional.cross_entropy(logits, their_labels)

    return _steps(resnet18.ResNet18().set_train(), lambda net: ops.cross_entropy(net(x), labels), their_loss, "SGD")


def _mobilenet() -> dict[str, Any]:
    """An inverted residual block of MobileNetV2."""
    import torch

    stages, images = [(24, 144, 1, 1), (144, 144, 3, 144), (144, 24, 1, 1)], _drawn(32, 24, 56, 56)
    x, their_x, functional = eager.array(images), torch.tensor(images), torch.nn.functional
    cells = [
        nn.SequentialCell(nn.Conv2d(a, b, size, padding=size // 2, groups=groups, has_bias=False), nn.BatchNorm2d(b))
        for a, b, size, groups in stages
    ]

    def loss(net: Any) -> Any:
        return ((x + net[2](net[1](net[0](x).clip(0, 6)).clip(0, 6))) ** 2).mean()

    def their_loss(state: Mapping[str, Any]) -> Any:
        y = their_x
        for i, (_, _, size, groups) in enumerate(stages):
            y = functional.conv2d(y, state[f"{i}.0.weight"], None, 1, size // 2, 1, groups)
            names = ("moving_mean", "moving_variance", "gamma", "beta")
            y = functional.batch_norm(y, *[state[f"{i}.1.{name}"] for name in names], True)
            y = functional.relu6(y, inplace=True) if i < 2 else y
        return ((their_x + y) ** 2).mean()

    return _steps(nn.CellList(cells).set_train(), loss, their_loss, "SGD")


def _gpt() -> dict[str, Any]:
    import torch

    tokens = np.random.default_rng(0).integers(0, SMALL_GPT["vocab_size"], (8, 129))
    given, wanted = eager.array(tokens[:, :-1]), eager.array(tokens[:, 1:].ravel())
    their_given, their_wanted = torch.tensor(given.numpy()), torch.tensor(wanted.numpy())

    def their_loss(state: Mapping[str, Any]) -> Any:
        logits = gpt2.torch_logits(state, SMALL_GPT["n_head"], their_given)
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), their_wanted)

    def loss(net: Any) -> Any:
        return ops.cross_entropy(net(given).reshape(len(wanted), -1), wanted)

    return _steps(gpt2.GPT2(SMALL_GPT), loss, their_loss, "AdamW")


def _lstm() -> dict[str, Any]:
    import torch

    sequences, model = _drawn(64, 32, 128), torch.nn.LSTM(128, 256)
    x, their_x = eager.array(sequences), torch.tensor(sequences)

    def their_loss(state: Mapping[str, Any]) -> Any:
        return ((torch.func.functional_call(model, state, their_x)[0] - 0.5) ** 2).mean()

    return _steps(nn.LSTM(128, 256), lambda net: ((net(x)[0] - 0.5) ** 2).mean(), their_loss, "Adam")


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _growth(made: Callable[[], dict[str, Any]], name: str) -> int:
    """How far three steps take this process's resident memory above what it was, in bytes."""
    step = made()[name]
    before = _resident("VmRSS")
    for _ in range(3):
        step()
    return _resident("VmHWM") - before


def _training(torch: Any, work: str, made: Callable[[], dict[str, Any]], most: dict[str, float]) -> None:
    steps = made()
    losses = [[float(step()) for _ in range(3)] for step in steps.values()]
    assert_allclose(losses[:2], [losses[2]] * 2, 2e-3)
    times = race({**steps, "PyTorch": torch_variants(torch, steps["PyTorch"])})
    report(work, times, "PyTorch", at_most=most.get("eager", 0))
    report("the same under jit", {**times, "eager": times["jit"]}, "PyTorch", at_most=most.get("jit", 0))
    if "memory" in most and Path("/proc/self/status").exists():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            ours, theirs = pool.map(_growth, [made] * 2, ["eager", "PyTorch"])
        figure = f"{ours / 1e6:5.0f} MB / {theirs / 1e6:.0f} MB   {ours / theirs:5.2f} x PyTorch"
        verdict("its memory", figure, f"≤ {most['memory']} x", ours <= most["memory"] * theirs)


def vision() -> None:
    if torch := peer("torch"):
        _training(torch, "a step of ResNet-18, 16 images of 224x224", _resnet, {"eager": 1.2, "memory": 1.3})
        _training(torch, "a step of a MobileNet block, (32, 24, 56, 56)", _mobilenet, {"eager": 1.2, "memory": 1.3})


def sequences() -> None:
    if torch := peer("torch"):
        _training(torch, "a step of a 4x256 GPT, 8 rows of 128 tokens", _gpt, {"jit": 0.9})
        _training(torch, "a step of a 128-256 LSTM, 32 rows of 64", _lstm, {"jit": 0.9})


def _decoding(torch: Any, dtype: str) -> None:
    net, start = gpt2.GPT2(DISTILGPT2, dtype), 64
    state = {path: x.detach().to(getattr(torch, dtype)) for path, x in _torch_state(torch, net).items()}
    cache = net.new_cache(1, 128)
    their_cache = [torch.zeros(each.shape, dtype=getattr(torch, dtype)) for each in cache]
    net(eager.arange(start)[None], cache)
    token, their_token = eager.array([[7]]), torch.tensor([[7]])

    def ours() -> Any:
        return net(token, cache, start)

    def theirs() -> Any:
        return gpt2.torch_logits(state, net.heads, their_token, their_cache, start)

    with torch.inference_mode():
        gpt2.torch_logits(state, net.heads, torch.arange(start)[None], their_cache)
        _assert_near(ours(), theirs(), gpt2.TOLERANCES[dtype])
        times = race({"eager": ours, "PyTorch": torch_variants(torch, theirs)})
    report(f"a token of an 82M GPT-2, in {dtype}", times, "PyTorch", at_most=0.7)
    extra, weights = peak_bytes(ours), sum(each.nbytes for each in net.get_parameters())
    verdict(
        "its memory", f"{extra / 1e6:.1f} MB beside {weights / 1e6:.0f} MB of weights", "≤ 1%", extra < weights / 100
    )


def decoding() -> None:
    if torch := peer("torch"):
        for dtype in gpt2.TOLERANCES:
            _decoding(torch, dtype)
