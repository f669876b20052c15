"""Every operation beside NumPy, at three sizes and in three layouts, worst ratios first.

``python -m benchmarks.sweep SIZE [PATTERN]`` runs a part, and lists all of it.
"""

import math
import re
import sys
import timeit
from collections.abc import Callable, Iterator
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.special

import eager
from benchmarks.harness import duration, verdict
from benchmarks.table import ENTRIES, SIZES, Entry, operands
from eager._core.trees import leaves

MEAN_TARGETS = {"8": 0.7, "10,000": 1.0, "4M": 0.7}
WORST, WORST_GRADIENT = 2.0, 5.0
SHOWN = 12
Names = dict[str, Any]


class Row(NamedTuple):
    work: str
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def _best(timers: list[timeit.Timer], rounds: int) -> list[float]:
    """Seconds a call for each: the best of interleaved rounds of about half a millisecond, or of one call."""
    first = [timer.timeit(1) for timer in timers]
    if min(first) > 0.25:
        return first
    # A large contestant empties the caches, so a quick one is measured over several calls from the start.
    warm = [
        timer.timeit(1) if seconds > 1e-3 else min(timer.repeat(3, 3)) / 3
        for timer, seconds in zip(timers, first, strict=True)
    ]
    numbers = [math.ceil(5e-4 / seconds) for seconds in warm]
    pairs = list(zip(timers, numbers, strict=True))
    found = [[min(timer.repeat(1 + (n > 1), n)) / n for timer, n in pairs] for _ in range(rounds)]
    return [min(each) for each in zip(warm, *found, strict=True)]


def _timer(code: str, names: dict[str, Any]) -> timeit.Timer:
    return timeit.Timer(code, "; ".join(f"{key} = _names[{key!r}]" for key in names), globals={"_names": names})


def _function(entry: Entry, code: str, names: dict[str, Any], moving: list[str]) -> Callable[..., Any]:
    body = f"w = w.copy(); {code}; return w" if entry.writes else f"return {code}"
    scope = dict(names)
    exec(f"def f({', '.join(moving)}): {body}", scope)
    return scope["f"]


def _check(entry: Entry, found: Any, wanted: Any) -> None:
    for ours, theirs in zip(leaves(found), leaves(wanted), strict=True):
        assert tuple(ours.shape) == np.shape(theirs), entry.code
        if "empty" not in entry.code:
            # A sample is enough to catch a wrong result, and leaves the time to the timing.
            step = max(ours.size // 1000, 1) | 1
            sampled = [np.asarray(each).flat[::step] for each in (ours.numpy(), theirs)]
            if "unique_values" in entry.code or "argsort" in entry.code:  # NumPy does not fix their order
                sampled = [np.sort(each, axis=None)[::step] for each in (ours.numpy(), theirs)]
            np.testing.assert_allclose(*sampled, rtol=1e-6, atol=1e-9, err_msg=entry.code)


def _gradient(f: Callable[..., Any], inputs: list[Any], output: Any) -> Callable[[], Any]:
    cotangent = eager.tree_map(eager.ones_like, output)
    return lambda: eager.vjp(f, *inputs)[1](cotangent)


def prepare(entry: Entry, size: str, layout: str) -> tuple[Names, Names, list[str], Callable[..., Any], Any]:
    """Our names, NumPy's, those of the inexact arrays, our function of them, and its result, which is checked."""
    constants = {"m": SIZES[size][0], "n": SIZES[size][1], "scipy": scipy}
    ours, theirs = ({"xp": xp, **constants, **operands(xp, entry, size, layout)} for xp in (eager, np))
    moving = [name for name, x in theirs.items() if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]
    f = _function(entry, entry.code, ours, moving)
    output = f(*[ours[name] for name in moving])
    _check(entry, output, _function(entry, entry.peer or entry.code, theirs, moving)(*[theirs[x] for x in moving]))
    return ours, theirs, moving, f, output


def measure(entry: Entry, size: str, layout: str) -> Iterator[tuple[bool, Row]]:
    """The entry's row, and its gradient's if it has one; each with whether it is the latter."""
    ours, theirs, moving, f, output = prepare(entry, size, layout)
    inputs = [ours[name] for name in moving]
    work, rounds = f"{entry.code}, {layout}", 2 if size == "4M" else 7
    timers = [_timer(entry.code, ours), _timer(entry.peer or entry.code, theirs)]
    if size != "8" and moving and not entry.factorizes and all(x.dtype.kind in "fc" for x in leaves(output)):
        # Fresh operands, since the timing writes `w`. NumPy's copy is the measure: ours waits for a write.
        copies = "; ".join(f"{name}.copy()" for name in moving)
        timers += [timeit.Timer(_gradient(f, [x.copy() if entry.writes else x for x in inputs], output))]
        timers += [_timer(copies, theirs)]
    del output
    forward, peer, *backward = _best(timers, rounds)
    yield False, Row(work, forward, peer)
    if backward:
        yield True, Row(work, backward[0], forward + backward[1])


def _report(title: str, rows: list[Row], limit: float, shown: int) -> None:
    rows.sort(key=lambda row: -row.ratio)
    above = sum(row.ratio > limit for row in rows)
    verdict(
        title,
        f"{above} of {len(rows)} above the target; the worst is {rows[0].ratio:.2f} x",
        f"≤ {limit:g} x",
        not above,
    )
    for row in rows[: max(shown, above)]:
        print(f"    {row.ratio:6.2f} x  {duration(row.ours):>8} / {duration(row.theirs):<8}  {row.work}")


def sweep_size(size: str, pattern: str = "", shown: int = SHOWN) -> None:
    rows: tuple[list[Row], list[Row]] = ([], [])
    for entry in ENTRIES:
        for layout in entry.layouts if re.search(pattern, entry.code) else ():
            with np.errstate(all="ignore"):
                for is_gradient, row in measure(entry, size, layout):
                    rows[is_gradient].append(row)
    mean, target = geometric_mean(row.ratio for row in rows[0]), MEAN_TARGETS[size]
    verdict(f"{size} elements, geometric mean", f"{mean:.2f} x NumPy", f"≤ {target:g} x", mean <= target)
    _report(f"{size} elements, each beside NumPy", rows[0], WORST, shown)
    if rows[1]:
        _report(f"{size} elements, gradient / (forward + copy)", rows[1], WORST_GRADIENT, shown)


def sweep() -> None:
    for size in SIZES:
        sweep_size(size)


if __name__ == "__main__":
    sweep_size(*sys.argv[1:3], shown=sys.maxsize if sys.argv[2:] else SHOWN)
