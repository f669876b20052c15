"""Timing contestants in turn, and reporting ratios against targets."""

import importlib
import os
import time
import timeit
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

ROUNDS = 15
SLICE_SECONDS = 0.03
CPUS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
THREAD_COUNTS = sorted({1, max(CPUS // 2, 1), CPUS})


@dataclass
class Variant:
    """One way to run a contestant. A string is timed as a statement, which adds no call of its own."""

    work: Callable[[], Any] | str
    names: dict[str, Any] = field(default_factory=dict)
    prepare: Callable[[], Any] = lambda: None


Contestant = Callable[[], Any] | Variant | list[Variant]


def peer(name: str) -> ModuleType | None:
    """A peer's module, or None after saying that its rows are left out."""
    try:
        return importlib.import_module(name)
    except ImportError:
        print(f"  ({name} is not installed, so its rows are left out)")
        return None


def torch_variants(torch: ModuleType, work: Callable[[], Any]) -> list[Variant]:
    return [Variant(work, prepare=lambda count=count: torch.set_num_threads(count)) for count in THREAD_COUNTS]


def _variants(contestants: Mapping[str, Contestant]) -> Iterator[tuple[str, Variant]]:
    for name, entry in contestants.items():
        for variant in entry if isinstance(entry, list) else [entry]:
            yield name, variant if isinstance(variant, Variant) else Variant(variant)


def race(contestants: Mapping[str, Contestant]) -> dict[str, float]:
    """Seconds a call for each: the best of several interleaved rounds, and of its variants."""
    entries = []
    for name, variant in _variants(contestants):
        # Locals, so that a statement such as `a += a` can rebind its names.
        setup = "; ".join(f"{key} = _names[{key!r}]" for key in variant.names) or "pass"
        timer = timeit.Timer(variant.work, setup, globals={"_names": variant.names})
        variant.prepare()
        timer.timeit(1)
        number = 1
        while (spent := timer.timeit(number)) < SLICE_SECONDS / 4:
            number *= 4
        entries.append((name, variant, timer, [spent / number]))
    best: dict[str, float] = {}
    for _ in range(ROUNDS):
        for name, variant, timer, times in entries:
            variant.prepare()
            number = max(1, round(SLICE_SECONDS / min(times)))  # afresh, since an early call may have compiled
            times.append(timer.timeit(number) / number)
            best[name] = min(best.get(name, float("inf")), times[-1])
            time.sleep(0.02)  # some peers' threads spin for a while after their work
    return best


def peak_bytes(work: Callable[[], Any]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


misses: list[str] = []


def verdict(work: str, figure: str, target: str = "", met: bool = True) -> None:
    note = f"target {target}: {'met' if met else 'MISSED'}" if target else ""
    print(f"  {work:<44} {figure:<62} {note}".rstrip())
    if not met:
        misses.append(work)


def report(work: str, times: Mapping[str, float], against: str, *, at_most: float = 0, faster: float = 0) -> None:
    """One row: our time over a peer's, with the most it may be, or how many times faster it must be."""
    ours, theirs = times["eager"], times[against]
    pair = f"{duration(ours):>8} / {duration(theirs):<8}"
    if faster or (not at_most and ours < theirs):
        target = f"≥ {faster:g} x" if faster else ""
        verdict(work, f"{pair} {theirs / ours:5.1f} x faster than {against}", target, theirs >= faster * ours)
    else:
        target = f"≤ {at_most:g} x" if at_most else ""
        verdict(work, f"{pair} {ours / theirs:5.2f} x {against}", target, not at_most or ours <= at_most * theirs)
