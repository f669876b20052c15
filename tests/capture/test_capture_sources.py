"""Wherever a function was typed, its source is found, and tools show the user's own lines."""

import importlib.util
import os
import pty
import subprocess
import sys
import traceback

import pytest

import eager
from eager import jit, vmap

PROGRAM = """\
import eager

def halved(x):
    while x > 1:
        x = x / 2
    return x

relu = lambda x: halved(x) if x > 0 else 0.0
print("found", eager.jit(eager.vmap(relu), strict=True)(eager.array([-1.0, 3.0])).tolist())
"""
FOUND = "found [0.0, 0.75]"


def output_of(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120, **options)
    return done.stdout + done.stderr


def test_a_command_line():
    assert FOUND in output_of("-c", PROGRAM, "an argument")


def test_ipython_and_its_cells(tmp_path):
    cells = PROGRAM.split("\n\n")
    driver = f"import IPython; shell = IPython.InteractiveShell.instance(); [shell.run_cell(x) for x in {cells!r}]"
    assert FOUND in output_of("-c", driver, env=os.environ | {"IPYTHONDIR": str(tmp_path)})


@pytest.mark.parametrize("settings", [{"PYTHON_BASIC_REPL": "1"}, {"TERM": "vt100"}], ids=["basic", "default"])
def test_the_repl(settings, tmp_path):
    pytest.importorskip("readline")
    ours, theirs = pty.openpty()
    environment = os.environ | settings | {"HOME": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-q"], stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as repl:
        os.close(theirs)
        one_liners = PROGRAM.replace(
            "\n    while x > 1:\n        x = x / 2\n    return x", " return x / 4 if x > 1 else x"
        )
        is_indenting = sys.version_info >= (3, 13) and "TERM" in settings
        shown = os.read(ours, 4096)
        os.write(ours, ((one_liners if is_indenting else PROGRAM) + "exit()\n").encode())
        try:
            while text := os.read(ours, 4096):
                shown += text
        except OSError:  # it has closed the terminal
            pass
        repl.wait(60)
    os.close(ours)
    assert FOUND in shown.decode()


def test_pytests_own_asserts():
    def checked(x):
        assert x > 0, "not positive"
        return x if x < 2 else -x

    assert vmap(checked, strict=True)(eager.array([1.0, 3.0])).tolist() == [1, -3]
    with pytest.raises(AssertionError, match="not positive"):
        vmap(checked, strict=True)(eager.array([1.0, -3.0]))


first = lambda x: 1.0 if x > 0 else 2.0; second = lambda x: 3.0 if x > 0 else 4.0  # noqa: E702, E731  # fmt: skip


def test_lambdas_in_statements_of_one_line_are_told_apart():
    assert [eager.vmap(f)(eager.array([1, -1])).tolist() for f in (first, second)] == [[1, 2], [3, 4]]


def test_lambdas_on_one_line_are_told_apart():
    pair = (lambda x: 1.0 if x > 0 else 2.0), (lambda x: 3.0 if x > 0 else 4.0)
    assert [vmap(f, strict=True)(eager.array([1, -1])).tolist() for f in pair] == [[1, 2], [3, 4]]


def test_a_file_that_has_changed_is_not_believed(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f(x):\n    return x if x > 0 else -x\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text("def f(x):\n    return x if x > 0 else 7 * x\n")
    with pytest.warns(eager.EagerWarning, match="no source text"):
        assert vmap(module.f)(eager.array([1, -1])).tolist() == [1, 1]


@pytest.mark.parametrize("transform", [vmap, jit])
def test_a_traceback_shows_the_users_line(transform):
    def f(x):
        if x.sum() > 0:
            x = x + eager.ones(7)
        return x

    with pytest.raises((ValueError, TypeError)) as caught:
        transform(f, strict=True)(eager.ones((2, 2)))
    assert "in f\n    x = x + eager.ones(7)" in "".join(traceback.format_exception(caught.value))


def test_pdb_stops_in_a_recorded_branch_and_shows_its_variables(tmp_path):
    (script := tmp_path / "script.py").write_text(PROGRAM)
    shown = output_of("-m", "pdb", script, input="break 5\ncontinue\nlist 5,5\np x.shape\nclear 1\ncontinue\nquit\ny\n")
    assert "script.py(5)halved()" in shown and "x = x / 2" in shown and "(Pdb) ()" in shown and FOUND in shown


def test_coverage_counts_the_lines_that_were_recorded(tmp_path):
    (tmp_path / "script.py").write_text(PROGRAM + "def unused(x):\n    return x\n")
    assert FOUND in output_of("-m", "coverage", "run", "--include=script.py", "script.py", cwd=tmp_path)
    assert output_of("-m", "coverage", "report", "-m", cwd=tmp_path).splitlines()[2].split()[-1] == "11"
