"""SharedParameters between processes, which may be killed at any moment, and the life of their block."""

import gc
import multiprocessing
import os
import pickle
import resource
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from exchanging import (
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
from helpers import run_script

import eager
from eager import nn
from eager.nn import slots


@contextmanager
def child(method, target, *arguments):
    process = multiprocessing.get_context(method).Process(target=target, args=arguments, daemon=True)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def exit_code(process):
    process.join(PATIENCE)
    return process.exitcode


def actor(shared, kind):
    watch_steps(shared, TARGETS[kind]())


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_see_one_step_in_each_snapshot(method):
    with (
        nn.SharedParameters(filled(0)) as shared,
        child(method, actor, shared, "plain") as first,
        child(method, actor, shared, "rows") as second,
    ):
        last = publish_steps(shared, filled(0), lambda: not (first.is_alive() or second.is_alive()))
        assert (first.exitcode, second.exitcode) == (0, 0)
        assert number_shared(shared) == last  # so a child's exit does not free the block


def keep_writing(shared, number):
    mine = filled(number)
    while True:
        write(shared, mine)


def test_two_writing_processes_do_not_mix():
    with (
        nn.SharedParameters(filled(1)) as shared,
        child("fork", keep_writing, shared, 1),
        child("fork", keep_writing, shared, 2),
    ):
        last, changes = 1, 0
        while changes < 20:
            number = number_shared(shared)
            last, changes = number, changes + (number != last)


def pause_in_a_copy(shared, role, inside):
    with getattr(shared._slots, role)() as slot:
        if role == "writing":
            slot[: slot.size // 2] = 0xFF
        inside.send(True)
        time.sleep(PATIENCE)


@contextmanager
def paused(shared, role):
    """A process that is half way through a copy, and is killed at the end of the block."""
    told, inside = multiprocessing.Pipe(duplex=False)
    with told, inside, child("fork", pause_in_a_copy, shared, role, inside) as process:
        assert told.poll(PATIENCE)
        yield
        assert process.is_alive()
    assert process.exitcode == -signal.SIGKILL


def test_a_killed_writer_leaves_the_last_whole_version():
    with nn.SharedParameters(filled(0)) as shared:
        for step in range(3):
            with paused(shared, "writing"):
                assert number_shared(shared) == step
            assert number_shared(shared) == step
            write(shared, filled(step + 1))


def test_a_slow_reader_lets_readers_and_the_next_write_by_and_a_killed_one_lets_all():
    with nn.SharedParameters(filled(0)) as shared, ThreadPoolExecutor(1) as pool:
        with paused(shared, "reading"):
            assert number_shared(shared) == 0
            write(shared, filled(1))
            needs_its_slot = pool.submit(write, shared, filled(2))
            assert {number_shared(shared) for _ in range(10)} == {1}
        assert needs_its_slot.result(PATIENCE) and number_shared(shared) == 2


def test_writers_killed_at_any_moment_leave_whole_versions():
    with nn.SharedParameters(filled(0)) as shared:
        for step in range(1, 9):
            with child("fork", keep_writing, shared, step):
                wait_until(lambda step=step: number_shared(shared) == step)
            assert number_shared(shared) == step


def fork_during_a_write_and_die(shared, leave):
    inside = threading.Event()

    def copy():
        with shared._slots.writing():
            inside.set()
            time.sleep(PATIENCE)

    threading.Thread(target=copy).start()
    inside.wait()
    if os.fork() == 0:
        leave.poll(PATIENCE)
        os._exit(0)
    os.kill(os.getpid(), signal.SIGKILL)


def test_the_child_of_a_killed_writer_does_not_keep_its_lock():
    leave, tell = multiprocessing.Pipe(duplex=False)
    with leave, tell, nn.SharedParameters(filled(0)) as shared, ThreadPoolExecutor(1) as pool:
        try:
            with child("fork", fork_during_a_write_and_die, shared, leave) as process:
                wait_until(lambda: not process.is_alive())
            assert pool.submit(write, shared, filled(1)).result(PATIENCE / 6)
        finally:
            tell.send(True)


def files_of(shared):
    return shared._slots._paths


def is_freed(files):
    mapped = Path("/proc/self/maps").read_text() if sys.platform == "linux" else ""
    return not any(os.path.exists(each) or each in mapped for each in files)


@each_runner
def test_closing_frees_the_block_and_later_use_raises(run):
    mine = filled(1)
    with nn.SharedParameters(mine) as shared:
        uses = [run(lambda: read(mine, shared)), run(lambda: write(shared, mine))]
        assert all(use() for use in uses) and not is_freed(files_of(shared))
        elsewhere = pickle.loads(pickle.dumps(shared))
    assert is_freed(files_of(shared))
    shared.close()
    for use in [*uses, lambda: read(mine, elsewhere)]:
        with pytest.raises(ValueError, match="closed"):
            use()
    assert number_in(mine) == 1


@pytest.fixture
def as_on_macos(monkeypatch, tmp_path):
    monkeypatch.setattr(slots, "_FOLDER", str(tmp_path / "missing"))
    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.mark.usefixtures("as_on_macos")
def test_temporary_files_serve_where_shared_memory_has_no_folder(tmp_path):
    with nn.SharedParameters(filled(3)) as shared:
        assert sorted(files_of(shared)) == sorted(map(str, tmp_path.iterdir())) and number_shared(shared) == 3
        with child("fork", write, shared, filled(4)) as process:
            assert exit_code(process) == 0
        assert number_shared(pickle.loads(pickle.dumps(shared))) == 4
    assert is_freed(files_of(shared))


@pytest.mark.usefixtures("as_on_macos")
def test_a_lack_of_room_raises_at_once_and_leaves_no_file(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        with pytest.raises(MemoryError, match="no room"):
            nn.SharedParameters([eager.zeros(2**20)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_a_forgotten_block_is_freed():
    files = files_of(nn.SharedParameters(filled(0)))
    gc.collect()
    assert is_freed(files)


def test_only_the_maker_frees_the_block():
    with nn.SharedParameters(filled(3)) as shared:
        with child("fork", shared.close) as process:
            assert exit_code(process) == 0
        pickle.loads(pickle.dumps(shared)).close()
        assert number_shared(shared) == 3


def test_a_program_that_never_closes_exits_quietly_and_frees_the_block():
    printed = run_script("""
        import os, eager

        os.dup2(1, 2)
        shared = eager.nn.SharedParameters([eager.ones(3)])
        print(*shared._slots._paths)
    """)
    assert len(printed.split()) == 3 and is_freed(printed.split())


@pytest.mark.parametrize("params", [eager.ones(3), [np.ones(3)], {"w": eager.ones(3)}, nn.ReLU(), 3])
def test_shared_parameters_take_only_a_sequence_of_tensors(params):
    with pytest.raises(TypeError, match=r"SharedParameters: .*sequence of tensors"):
        nn.SharedParameters(params)
