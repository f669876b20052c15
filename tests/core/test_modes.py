"""What a ``with`` block turns on belongs to its task, and is off once it has been left, in whatever order."""

import asyncio
from contextlib import contextmanager

import pytest
from devices import DEVICE

import eager
from eager.compat import paddle
from eager.compat.paddle._context import no_grad


def stops_at_nan():
    try:
        float(eager.log(eager.array(-1.0)))
    except FloatingPointError:
        return True
    return False


@contextmanager
def profiled():
    with eager.profile() as run:
        runs.append(run)
        yield


def is_profiled():
    before = sum(len(run.events) for run in runs)
    eager.ones(2) + 1
    return sum(len(run.events) for run in runs) > before


runs = []
MODES = {
    "debug_nans": (eager.debug_nans, stops_at_nan),
    "default_device": (lambda: eager.default_device(DEVICE), lambda: eager.ones(1).device == DEVICE),
    "profile": (profiled, is_profiled),
}
TASK_MODES = MODES | {"no_grad": (no_grad, lambda: not paddle._context.thread.grad_enabled)}


@pytest.mark.parametrize(("block", "is_on"), TASK_MODES.values(), ids=TASK_MODES)
def test_overlapping_tasks_each_have_their_own(block, is_on):
    seen = {}

    async def task(name, before, inside, manager):
        for _ in range(before):
            await asyncio.sleep(0)
        with manager():
            for _ in range(inside):
                await asyncio.sleep(0)
            seen[name] = is_on()
        seen[name, "after"] = is_on()

    async def main():
        await asyncio.gather(task("a", 0, 3, block), task("b", 1, 5, block), task("c", 0, 2, eager.fuse))

    asyncio.run(main())
    assert {name for name, on in seen.items() if on} == {"a", "b"} and len(seen) == 6
    assert not is_on()


@pytest.mark.parametrize(("block", "is_on"), MODES.values(), ids=MODES)
def test_generators_may_leave_their_blocks_in_any_order(block, is_on):
    def held():
        with block():
            yield

    first, second = held(), held()
    next(first), next(second)
    first.close()
    assert is_on()
    second.close()
    assert not is_on()


def test_a_region_that_ends_inside_another_tasks_debug_nans_stays_ended():
    async def fused():
        with eager.fuse():
            await asyncio.sleep(0)
            return eager.ones(2) + 1

    async def debugged():
        with eager.debug_nans():
            await asyncio.sleep(0)
            await asyncio.sleep(0)

    async def main():
        return await asyncio.gather(fused(), debugged())

    assert asyncio.run(main())[0].tolist() == [2, 2]
    assert is_computed_at_once()


def is_computed_at_once():
    with eager.profile() as run:
        eager.ones(2) + 1
        return "add" in [event.name for event in run.events]
