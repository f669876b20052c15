"""Batch copies of parameters: what they copy and refuse, under transforms and between threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from exchanging import (
    COUNT,
    PATIENCE,
    TARGETS,
    each_runner,
    filled,
    number_in,
    number_shared,
    publish_steps,
    read,
    wait_until,
    watch_steps,
    write,
)
from exchanging import no_hangs as no_hangs
from helpers import DTYPES, LAYOUTS, assert_same, sample

import eager
from eager import nn
from eager.api.locking import Turns


def race(board, learner, actors):
    with ThreadPoolExecutor(len(actors)) as pool:
        readers = [pool.submit(watch_steps, board, mine) for mine in actors]
        last = publish_steps(board, learner, lambda: all(each.done() for each in readers))
        for each in readers:
            each.result()
    assert number_shared(board) == last


@pytest.mark.parametrize("kind", TARGETS)
def test_threads_see_one_step_in_each_snapshot(kind):
    race(TARGETS[kind](), filled(0), [filled(0), TARGETS[kind]()])


@pytest.mark.parametrize("kind", ["plain", "rows", "opencl"])
def test_threads_see_one_step_in_shared_parameters(kind):
    with nn.SharedParameters(filled(0)) as shared:
        race(shared, TARGETS[kind](), [filled(0), TARGETS[kind]()])


@pytest.mark.parametrize("kind", TARGETS)
@each_runner
def test_threads_see_one_step_when_both_sides_are_compiled(run, kind):
    board, learner, actor = TARGETS[kind](), filled(0), filled(0)
    publish, fetch = run(lambda: write(board, [each + 0 for each in learner])), run(lambda: read(actor, board))

    def watch():
        seen = set()
        while len(seen) < 30:
            fetch()
            seen.add(number_in(actor))
            read(mine := filled(-1), board)
            number_in(mine)

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(watch)
        while not reader.done():
            for each in learner:
                each += 1
            publish()
        reader.result()


@each_runner
@pytest.mark.parametrize("kind", TARGETS)
def test_sources_are_read_as_they_were_so_a_swap_works(kind, run):
    tensors = TARGETS[kind]()
    for i, each in enumerate(tensors):
        each += i
    rotate = run(lambda: write(tensors, tensors[1:] + tensors[:1]))
    for turn in range(1, 4):
        assert rotate() is True
        assert [number_in([each]) for each in tensors] == [(i + turn) % COUNT for i in range(COUNT)]


def test_overlapping_views_are_read_before_they_are_written():
    x = eager.arange(6.0)
    write([x[1:4], x[4:]], [x[:3], x[2:4]])
    assert_same(x, [0.0, 0, 1, 2, 2, 3])


@pytest.mark.parametrize("kind", TARGETS)
def test_the_two_sides_are_independent_afterwards(kind):
    dst, src = TARGETS[kind](), TARGETS[kind]()
    views = [each[:] for each in dst]
    write(dst, src)
    for target, source in zip(dst, src, strict=True):
        source += 1
        target += 2
    assert (number_in(dst), number_in(views), number_in(src)) == (2, 2, 1)


def test_each_side_keeps_its_device():
    dst = [eager.zeros(2, device="opencl"), eager.zeros(2)]
    devices = [each.device for each in dst]
    write(dst, [eager.ones(2), eager.full(2, 2.0, device="opencl")])
    assert [each.device for each in dst] == devices
    assert [each.tolist() for each in dst] == [[1, 1], [2, 2]]


@each_runner
@pytest.mark.parametrize("layout", LAYOUTS)
def test_shared_parameters_hold_every_dtype_shape_and_layout(layout, run):
    arrays = [sample(shape, dtype, seed) for seed, shape in enumerate([(), (0, 2), (3, 5)]) for dtype in DTYPES]
    src, dst = [LAYOUTS[layout](each) for each in arrays], [eager.array(np.zeros_like(each)) for each in arrays]
    with nn.SharedParameters(dst) as shared:
        assert len(shared) == len(arrays)
        run(lambda: write(shared, src))()
        run(lambda: read(dst, shared))()
    for found, expected in zip(dst, arrays, strict=True):
        assert_same(found, expected)


@each_runner
def test_nothing_can_be_copied(run):
    with nn.SharedParameters([]) as shared:
        assert run(lambda: (write([], []), write(shared, []), read([], shared)))() == (True, True, True)


def test_one_block_is_copied_into_another():
    with nn.SharedParameters(filled(1)) as first, nn.SharedParameters(filled(2)) as second:
        write(first, second)
        assert number_shared(first) == 2


def parameters():
    return [eager.Parameter(eager.zeros(5), name=name) for name in "abc"]


FAULTS = {
    "too few": (lambda good: good[:2], ValueError, "3 parameters and 2 values.*'c'"),
    "too many": (lambda good: [*good, good[0]], ValueError, "3 parameters and 4 values.*parameter 3"),
    "one value": (lambda good: good[:1], ValueError, "3 parameters and 1 values.*'b'"),
    "broadcast": (lambda good: [*good[:2], eager.ones(1)], ValueError, r"'c' has shape \(5,\).*\(1,\)"),
    "dtype": (lambda good: [*good[:2], eager.ones(5, "float32")], TypeError, "'c' is float64.*float32"),
    "none": (lambda good: [*good[:2], None], TypeError, "'c'"),
    "text": (lambda good: [*good[:2], "ones"], TypeError, "'c'"),
    "a tensor": (eager.stack, TypeError, "src must be a sequence"),
}


@each_runner
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_last_entry_is_named_and_nothing_is_written(fault, run):
    spoil, error, message = FAULTS[fault]
    dst, src = parameters(), spoil([eager.ones(5) for _ in range(3)])
    with nn.SharedParameters(dst) as shared:
        for side in (dst, shared):
            with pytest.raises(error, match=message):
                run(lambda side=side: write(side, src))()
        assert number_in(dst) == 0
        read(dst, shared)
        assert number_in(dst) == 0


def test_a_bad_last_target_is_named_and_nothing_is_written():
    src = [eager.ones(5), eager.ones(5)]
    with nn.SharedParameters(src) as shared:
        for last, error, message in [
            (eager.broadcast_to(eager.zeros(1), (5,)), ValueError, "at 1.*read-only"),
            (np.zeros(5), TypeError, "entry 1 of dst is ndarray"),
            (eager.Parameter(eager.zeros(4), name="w"), ValueError, "'w' has shape"),
        ]:
            for side in (src, shared):
                with pytest.raises(error, match=message):
                    read([first := eager.zeros(5), last], side)
                assert number_in([first]) == 0


def test_dicts_are_paired_by_name():
    dst = {"a": eager.zeros(1), "b": eager.zeros(1)}
    with pytest.raises(ValueError, match=r"no value for \['b'\] and no parameter for \['c'\]"):
        write(dst, {"a": eager.ones(1), "c": eager.ones(1)})
    assert number_in(dst.values()) == 0
    write(dst, {"b": np.full(1, 2.0), "a": eager.ones(1)})
    assert (dst["a"].item(), dst["b"].item()) == (1, 2)


def test_a_set_has_no_order_to_pair_by():
    with pytest.raises(TypeError, match="dst must be a sequence of tensors, not set"):
        write(set(parameters()), parameters())


@pytest.mark.parametrize("transform", [eager.grad, eager.vmap])
def test_a_value_that_the_last_target_cannot_hold_changes_nothing(transform):
    dst = [eager.zeros(()), eager.asarray(np.zeros(()))]

    def f(x):
        write(dst, [eager.ones(()), x.sum()])
        return x.sum()

    with pytest.raises(ValueError):
        transform(f)(eager.ones(2))
    assert number_in(dst) == 0


@pytest.mark.parametrize("batch", [1, 2])
@each_runner
def test_shared_parameters_refuse_a_mapped_value(run, batch):
    def publish(x):
        write(shared, [x])
        return x

    mine = [eager.zeros(2)]
    with nn.SharedParameters(mine) as shared:
        for mapped in (run(eager.vmap(publish, strict=True)), eager.vmap(run(publish), strict=True)):
            with pytest.raises((TypeError, ValueError), match="a mapped value"):
                mapped(eager.ones((batch, 2)))
        read(mine, shared)
    assert number_in(mine) == 0


@each_runner
def test_shared_parameters_are_used_inside_a_gradient(run):
    mine = [eager.zeros(2)]
    with nn.SharedParameters(mine) as shared:

        def f(x):
            write(shared, [2 * x])
            read(mine, shared)
            return (mine[0] * x).sum()

        gradient = run(eager.grad(f))
        for i in range(3):
            assert_same(gradient(eager.full(2, float(i))), np.full(2, 2.0 * i))


def test_a_copy_carries_the_gradient():
    def f(x):
        write(dst := [eager.zeros(2), eager.zeros(2)], [x, 2 * x])
        return (dst[0] * dst[1]).sum()

    assert_same(eager.grad(f)(eager.array([1.0, 2.0])), [4.0, 8.0])


@each_runner
@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_each_call_reads_and_writes_shared_parameters_in_order(device, run):
    old, new = [eager.zeros(3, device=device)], [eager.zeros(3, device=device)]
    with nn.SharedParameters(old) as shared:

        @run
        def step(x):
            read(old, shared)
            write(shared, [x])
            write(shared, [x + 1])
            read(new, shared)
            write(shared, [x + 2])
            return 100 * old[0] + new[0]

        for i in range(4):
            write(shared, [eager.full(3, float(i))])
            assert_same(step(eager.full(3, 10.0 * i, device=device)), np.full(3, 110.0 * i + 1))
            read(new, shared)
            assert number_in(new) == 10 * i + 2


@each_runner
def test_a_call_that_only_publishes_publishes_every_time(run):
    mine = filled(7)
    with nn.SharedParameters(mine) as shared:
        publish, reset = run(lambda: write(shared, mine)), run(lambda: write(shared, filled(0)))
        for _ in range(3):
            reset()
            assert number_shared(shared) == 0
            publish()
            assert number_shared(shared) == 7


def test_readers_go_together_and_later_ones_wait_behind_a_writer():
    turns, order, together, leave = Turns(), [], threading.Barrier(3), threading.Event()

    def early():
        with turns.reading():
            together.wait(PATIENCE)
            assert leave.wait(PATIENCE)

    def late(turn, name):
        with turn:
            order.append(name)

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(early), pool.submit(early)]
        together.wait(PATIENCE)
        for turn, name in [(turns.writing(), "writer"), (turns.reading(), "reader")]:
            jobs.append(pool.submit(late, turn, name))
            wait_until(lambda: len(turns.users) == len(jobs))
        before = list(order)
        leave.set()
    assert [job.result() for job in jobs] and (before, order, turns.users) == ([], ["writer", "reader"], [])
