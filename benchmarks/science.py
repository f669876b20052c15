"""A scientist's whole fit: SciPy's optimizer on our gradients, and standard errors from our Hessian."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Contestant, peer, race, report, torch_variants
from eager.testing import assert_allclose

STARTS = 5


def _in_new_process(library: str) -> tuple[float, Any]:
    script = f"from benchmarks.weibull import *; print(*fit(*with_{library}()))"
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent.parent)
    return time.perf_counter() - start, np.array(printed.split(), dtype=float)


def weibull_fit() -> None:
    if not (peer("scipy") and (threadpoolctl := peer("threadpoolctl"))):
        return
    from benchmarks import weibull

    runs = {"eager": partial(weibull.fit, *weibull.with_eager())}
    contestants: dict[str, Contestant] = {}
    if peer("autograd"):
        runs["autograd"] = partial(weibull.fit, *weibull.with_autograd())
    if torch := peer("torch"):
        runs["PyTorch"] = partial(weibull.fit, *weibull.with_torch())
        contestants["PyTorch"] = torch_variants(torch, runs["PyTorch"])
    answer = runs["eager"]()
    for run in runs.values():
        assert_allclose(answer, run(), rtol=1e-5)
    # L-BFGS-B wakes BLAS's threads for its tiny matrices, which only adds the same noise to every contestant.
    with threadpoolctl.threadpool_limits(1, "blas"):
        times = race({**runs, **contestants})
    for name in list(times)[1:]:
        report(f"Weibull fit and Hessian, {weibull.ROWS:,} rows", times, name, faster=3)

    if peer("jax"):
        best = {"eager": np.inf, "JAX": np.inf}
        for _ in range(STARTS):
            for name in best:
                seconds, theirs = _in_new_process(name.lower())
                assert_allclose(answer, theirs, rtol=1e-5)
                best[name] = min(best[name], seconds)
        report("the same, from process start to answer", best, "JAX", faster=3)
