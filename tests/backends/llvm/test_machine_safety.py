"""Generated code is as safe as the kernels are, and its cache can cost only time."""

import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time

import pytest
from generated_code import with_code
from helpers import run_script
from places import SUPPORT

import eager
from eager import jit, vmap
from eager._core.logs import stack_bytes
from eager.backends.llvm import functions, machine


def chase(table, start):
    at = start
    for _ in range(1000):
        table[0] += 1
        at = table[at]
    return at


@pytest.mark.parametrize("wanted", [False, True])
def test_an_index_out_of_range_names_its_line_and_leaves_no_write(wanted):
    table, line = eager.array([0, 2, 3, 9]), chase.__code__.co_firstlineno + 4
    with (
        with_code(wanted),
        pytest.raises(IndexError, match=rf"index 9 is out of bounds .* size 4, at .*, line {line}$"),
    ):
        jit(chase)(table, eager.array(1))
    assert table.tolist() == [0, 2, 3, 9]


def halved(x):
    while x > 1:
        x /= 2
    if x < 0:
        raise ValueError(f"{x:.0f} is negative")
    return x


@pytest.mark.parametrize("place", [0, 77_777, 99_999])
def test_an_example_on_any_thread_raises_its_own_error(place):
    x = eager.full(100_000, 1000.0)
    x[place] = -3
    with pytest.raises(ValueError, match="-3 is negative"):
        jit(vmap(halved), strict=True)(x)


def test_a_python_integer_does_not_wrap():
    def power(n):
        k = 1
        for _ in range(n):
            k *= 3
        return k / 2

    with with_code(True) as loaded, pytest.warns(eager.EagerWarning):
        assert jit(power)(eager.array(50)) == 3**50 / 2
    assert loaded


def endless(x):
    while x > 0:
        x = x * 0.5 + 1
    return x


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "f", [lambda x: endless(x[-1]), vmap(endless), eager.grad(lambda x: endless(x[-1] + 0 * x[0]) + 0)]
)
def test_ctrl_c_stops_it_and_other_threads_run_meanwhile(f, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    x, jitted = eager.full(5000, -1.0), jit(f)
    with with_code(True):
        jitted(x)
    x[-1] = 1
    timer = threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        jitted(x)
        time.sleep(5)
    assert stack_bytes() == 0


def test_a_long_first_call_starts_again_as_machine_code_and_writes_once():
    def count(x, n):
        for i in range(n):
            x[i % 3] += 1

    x = eager.zeros(3)
    with eager.profile() as run:
        (f := jit(count))(x, eager.array(3))
    f(x, eager.array(300_000))
    with eager.profile() as later:
        f(x, eager.array(3))
    assert x.tolist() == [100_002] * 3
    assert "machine code" not in str(run) and "machine code" in str(later)


SCRIPT = """
import os, sys
import eager

def total(x):
    s = 0.0
    for each in x:
        s += each if each > 0 else 0.0
    return s

{}
x = eager.arange(100_000.0)
assert eager.jit(total)(x) == 4999950000
{}
"""


def run(tmp_path, before="", after="", **settings):
    (script := tmp_path / "script.py").write_text(SCRIPT.format(before, textwrap.dedent(after)))
    variables = os.environ | {"EAGER_CACHE_DIR": str(tmp_path / "cache")} | settings
    return subprocess.run([sys.executable, script], env=variables, check=True, capture_output=True, text=True).stdout


EXPLAIN = "print(eager.jit(total).explain(x))"


def test_without_llvmlite_it_runs_and_explain_says_so(tmp_path):
    assert "no machine code, since llvmlite cannot be imported" in run(
        tmp_path, "sys.modules['llvmlite'] = None", EXPLAIN
    )
    assert "EAGER_MACHINE_CODE is 0" in run(tmp_path, "", EXPLAIN, EAGER_MACHINE_CODE="0")


def test_llvmlite_is_imported_only_when_it_pays(tmp_path):
    run(
        tmp_path,
        "eager.jit(total)(eager.ones(300)); assert 'llvmlite' not in sys.modules",
        "assert sys.modules['llvmlite']",
    )


def test_a_forked_child_runs_old_code_and_makes_new(tmp_path):
    after = """
    mapped = eager.jit(eager.vmap(total))
    rows = eager.ones((2000, 300))
    mapped(rows)
    if not (child := os.fork()):
        os._exit(not (mapped(rows).sum() == 600_000 and eager.jit(total)(-x[1:]) == 0))
    assert os.waitpid(child, 0)[1] == 0
    """
    run(tmp_path, "", after)


def test_a_second_process_compiles_nothing(tmp_path):
    run(tmp_path)
    run(tmp_path, "from eager.backends.llvm import machine; machine._compiled = None")


def test_the_cache_survives_damage_and_races(tmp_path, monkeypatch):
    monkeypatch.setenv("EAGER_CACHE_DIR", str(tmp_path))
    first, second = (f"define i32 @entry(ptr %a, ptr %b) {{ ret i32 {k} }}" for k in (0, 1))
    image = machine._image(first)
    (path,) = (tmp_path / "machine-code").iterdir()
    machine._image(second)
    (other,) = set((tmp_path / "machine-code").iterdir()) - {path}
    for damaged in (b"", path.read_bytes()[:-9], path.read_bytes()[:-1] + b"x", other.read_bytes()):
        path.write_bytes(damaged)
        assert machine._image(first) == image
    key = path.name
    writers = [threading.Thread(target=machine._save, args=(key, image)) for _ in range(8)]
    for each in writers:
        each.start()
    for each in writers:
        each.join()
    assert set(path.parent.iterdir()) == {path, other} and path.read_bytes().endswith(image)


def test_a_cache_that_cannot_be_written_or_that_others_can_is_not_used(tmp_path, monkeypatch):
    text = "define i32 @entry(ptr %a, ptr %b) { ret i32 0 }"
    (tmp_path / "file").touch()
    (tmp_path / "machine-code").mkdir()
    (tmp_path / "machine-code").chmod(0o777)
    for folder in (tmp_path / "file", tmp_path):
        monkeypatch.setenv("EAGER_CACHE_DIR", str(folder))
        assert machine._image(text)
    assert not list((tmp_path / "machine-code").iterdir())


GUARDED = f"""
import sys
sys.path.insert(0, {str(SUPPORT)!r})
import eager, generated_code
from eager.codegen import indexing
"""


@pytest.mark.unsanitized
def test_random_programs_stay_between_guard_pages(full):
    verdicts = f"set(map(generated_code.between_guard_pages, range({600 if full else 18})))"
    run_script(f"{GUARDED}assert {verdicts} <= set(generated_code.FINE)", timeout=900)


@pytest.mark.unsanitized
@pytest.mark.parametrize("at_end", [False, True])
def test_the_guard_pages_would_catch_a_wrong_address(at_end):
    script = f"""{GUARDED}
indexing._wrapped = lambda x, length: x
indexing.check_range = lambda *_: None
with generated_code.guard_pages({at_end}), generated_code.with_code(True):
    f = eager.jit(lambda x, k: eager.fori_loop(0, 9, lambda _, s: s + x[k], 0.0))
    f(eager.ones(99), eager.array({99 if at_end else -1}))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == -signal.SIGSEGV


@pytest.mark.unsanitized
def test_code_loads_when_the_free_pages_are_far_apart():
    run_script("""
        import ctypes, mmap
        from eager.backends.llvm import machine

        def text(factor):
            return f"define double @{machine.ENTRY}(double %x) {{\\n%y = fmul double %x, {factor}\\nret double %y\\n}}"

        def twice(factor):
            return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(machine.loaded(text(factor)).address)(2)

        assert twice(1.25) == 2.5
        libc, word = ctypes.CDLL(None), ctypes.c_ssize_t
        libc.mmap.restype, libc.mmap.argtypes, libc.munmap.argtypes = word, [word] * 6, [word] * 2
        reserve = lambda nbytes: libc.mmap(0, nbytes, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        start = reserve(2**36)
        assert start != -1
        for _ in range(50_000):  # fills the gaps that come before it
            if reserve(mmap.PAGESIZE) < start:
                break
        for gap in range(start + 2**33, start + 2**36, 2**33):
            libc.munmap(gap, mmap.PAGESIZE)
        assert twice(2.25) == 4.5
    """)


def test_every_vector_for_arm_has_a_power_of_two_of_elements(monkeypatch):
    monkeypatch.setattr(functions, "_TAKES_ANY_WIDTH", False)

    def halve_the_large(x):
        for _ in range(300):
            x[:] = eager.where(x > 4, x / 2, x + 1)
        return x

    with with_code(True) as loaded:
        found = jit(halve_the_large)(eager.arange(1007.0))
    widths = {int(each) for each in re.findall(r"<(\d+) x ", "".join(loaded))}
    assert {2, 4} <= widths and all(each.bit_count() == 1 for each in widths)
    assert found.tolist() == halve_the_large(eager.arange(1007.0)).tolist()


def test_no_name_or_string_of_the_users_is_in_the_code():
    def marker_function(marker_name):
        while marker_name > 1:
            assert marker_name < 1e9, 'marker" text'
            marker_name = marker_name / 2
        return marker_name

    with with_code(True) as loaded:
        assert jit(marker_function)(eager.array(8.0)) == 1
    assert loaded and "marker" not in "".join(loaded)


def test_explain_says_what_is_compiled_and_why_not():
    def smooth(x):
        for _ in range(300):
            x[1:-1] = (x[2:] + x[:-2]) / 2

    text = jit(smooth).explain(eager.ones(2**20))
    assert "a loop of 300 trips, compiled" in text and "vectorised, in parallel" in text
    assert "not compiled, since it has float16" in jit(smooth).explain(eager.ones(99, "float16"))
    assert "compiled, in parallel, 16 to a vector" in jit(vmap(endless)).explain(eager.ones(5000))
