"""What one small operation costs, and what starting costs."""

import subprocess
import sys
from typing import Any

import numpy as np

import eager
from benchmarks.harness import Variant, duration, race, report, verdict

STATEMENTS = {
    "a + a": 0.8,
    "a += a": 0.8,
    "a * 0.9": 0.8,
    "a.sum()": 0.8,
    "m @ m": 0.8,
    "a[3]": 2,
    "a[1:5]": 2,
    "a[3] = 1.0": 2,
}

# Calls through NumPy's protocols also pay for NumPy's own search for an override.
CALLS = {"np.sin(a)": 2, "np.add(a, a)": 2, "np.dot(m, a)": 2, "np.concatenate([a, a])": 2, "a.repeat(2)": 2}
DRAWS = {"rng.random(8)": 1, "rng.normal(size=8)": 2, "rng.integers(0, 5, 8)": 1, "rng.random(10_000)": 2}


def _operands(library: Any) -> dict[str, Any]:
    data = np.random.default_rng(0).standard_normal((8, 8), dtype=np.float32)
    return {"np": np, "rng": library.random.default_rng(0), "a": library.array(data[0]), "m": library.array(data)}


def _outcome(library: Any, statement: str) -> Any:
    names = _operands(library)
    exec(statement if "=" in statement else f"a = {statement}", names)
    return names["a"]


def operations() -> None:
    for statement, limit in (STATEMENTS | CALLS).items():
        eager.testing.assert_allclose(_outcome(eager, statement), _outcome(np, statement))
        with np.errstate(over="ignore"):
            times = race({"eager": Variant(statement, _operands(eager)), "NumPy": Variant(statement, _operands(np))})
        report(f"{statement}, 8 float32", times, "NumPy", at_most=limit)
    for draw, limit in DRAWS.items():
        times = race({"eager": Variant(draw, _operands(eager)), "NumPy": Variant(draw, _operands(np))})
        report(draw, times, "NumPy", at_most=limit)


def start_up() -> None:
    script = "import time, numpy; t = time.perf_counter(); import eager; print(time.perf_counter() - t)"
    seconds = min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(7))
    verdict("import eager, after NumPy", duration(seconds), "≤ 60 ms", seconds <= 0.06)
