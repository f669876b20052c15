"""Large operations, which should run at the speed of memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import eager
from benchmarks.harness import THREAD_COUNTS, Contestant, Variant, peer, race, report, torch_variants, verdict
from eager import ops
from eager._core import storage
from eager.testing import assert_allclose

SHAPE = (32, 96, 55, 55)
RADIUS, BIAS, ALPHA = 2, 2.0, 0.2


def _window(x: NDArray[Any]) -> NDArray[Any]:
    padded = np.pad(x, [(0, 0), (RADIUS, RADIUS), (0, 0), (0, 0)])
    return sum(padded[:, k : k + x.shape[1]] for k in range(2 * RADIUS + 1))


def _openvino_variants(openvino: Any, x: NDArray[Any], expected: Any) -> list[Variant]:
    opset, size = openvino.opset13, 2 * RADIUS + 1
    source = opset.parameter(SHAPE, np.float32)
    node = opset.lrn(source, opset.constant(np.array([1])), ALPHA * size, 0.75, BIAS, size)
    variants = []
    for count in THREAD_COUNTS:
        settings = {"INFERENCE_NUM_THREADS": count, "INFERENCE_PRECISION_HINT": "f32"}
        request = (
            openvino.Core().compile_model(openvino.Model([node], [source]), "CPU", settings).create_infer_request()
        )

        def infer(request: Any = request) -> Any:
            return request.infer([x], share_inputs=True, share_outputs=True)[0]

        assert_allclose(infer(), expected)
        variants.append(Variant(infer))
    return variants


def lrn() -> None:
    data, cotangent = np.random.default_rng(0).standard_normal((2, *SHAPE), dtype=np.float32)
    x, dy, halves = eager.array(data), eager.array(cotangent), eager.array(data, eager.float16)
    last = eager.array(np.ascontiguousarray(data.transpose(0, 2, 3, 1)))
    s = BIAS + ALPHA * _window(data * data)
    y = data * s**-0.75
    others = {
        "lrn_grad": lambda: ops.lrn_grad(dy, x, RADIUS, BIAS, ALPHA, 0.75),
        "lrn, beta 0.6": lambda: ops.lrn(x, RADIUS, BIAS, ALPHA, 0.6),
        "lrn, channels last": lambda: ops.lrn(last, RADIUS, BIAS, ALPHA, 0.75, axis=-1),
        "lrn, float16": lambda: ops.lrn(halves, RADIUS, BIAS, ALPHA, 0.75),
    }
    dx = cotangent * s**-0.75 - 2 * ALPHA * 0.75 * data * _window(cotangent * y / s)
    for run, expected in zip(others.values(), (dx, data * s**-0.6, y.transpose(0, 2, 3, 1), y), strict=True):
        assert_allclose(run(), expected)

    def ours() -> Any:
        return ops.lrn(x, RADIUS, BIAS, ALPHA, 0.75)

    assert_allclose(ours(), y)
    peers: dict[str, Contestant] = {}
    if openvino := peer("openvino"):
        peers["OpenVINO"] = _openvino_variants(openvino, data, y)
    if torch := peer("torch"):
        theirs, size = torch.tensor(data), 2 * RADIUS + 1

        def torch_lrn() -> Any:
            return torch.nn.functional.local_response_norm(theirs, size, ALPHA * size, 0.75, BIAS)

        assert_allclose(torch_lrn().numpy(), y)
        peers["PyTorch"] = torch_variants(torch, torch_lrn)
    times = race({"eager": ours, "x.copy()": data.copy, **others, **peers})
    work = "lrn, float32 (32, 96, 55, 55)"
    report(work, times, "x.copy()", at_most=1.1)
    for name in peers:
        report(work, times, name, faster=1 if name == "OpenVINO" else 0)
    for name in others:
        report(name, {**times, "eager": times[name]}, "x.copy()", at_most=2 if name == "lrn_grad" else 2.5)


def assign() -> None:
    start, step = np.random.default_rng(0).standard_normal((2, 16 << 20), dtype=np.float32)
    target, value = eager.Parameter(start), eager.array(step)
    before = storage.usage()[1]
    ops.assign_add(target, value)
    allocated = storage.usage()[1] - before
    assert_allclose(target, start + step, rtol=0, atol=0)
    verdict("assign_add, 16M float32", f"{allocated} bytes allocated", "none", allocated == 0)
    contestants: dict[str, Contestant] = {
        "eager": lambda: ops.assign_add(target, value),
        "NumPy": lambda: np.add(start, step, out=start),
    }
    if torch := peer("torch"):
        theirs, addend = torch.tensor(start), torch.tensor(step)
        assert_allclose(theirs.add_(addend).numpy(), start + step, rtol=0, atol=0)
        contestants["PyTorch"] = torch_variants(torch, lambda: theirs.add_(addend))
    times = race(contestants)
    for name in list(times)[1:]:
        report("assign_add, 16M float32", times, name, at_most=1.1 if name == "PyTorch" else 0)
