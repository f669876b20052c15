"""Installing the faces, running a script on them, and the pytest plugin."""

import subprocess
import sys
import textwrap

from helpers import run_script


def run(folder, files, *arguments):
    for name, text in files.items():
        (folder / name).write_text(textwrap.dedent(text))
    return subprocess.run([sys.executable, "-m", *arguments], cwd=folder, capture_output=True, text=True, timeout=120)


def test_nothing_is_aliased_until_asked_and_never_over_the_real_package():
    run_script("""
        import sys, types, pytest
        import eager.compat.mindspore.nn as nn
        from eager import compat

        assert "mindspore" not in sys.modules
        sys.modules["paddle"] = types.ModuleType("paddle")
        with pytest.raises(RuntimeError, match="real paddle is already imported"):
            compat.install()
        with pytest.raises(ImportError):
            import mindspore
        del sys.modules["paddle"]
        compat.install()
        compat.install()
        import mindspore.nn, paddle.distributed
        assert mindspore.nn is nn and paddle.distributed is compat.paddle.distributed
        for statement in ["import mindspore.mint", "from paddle.nn import Nothing", "mindspore.ops.Nothing"]:
            with pytest.raises((ImportError, AttributeError), match="eager does not provide"):
                exec(statement)
        assert not hasattr(paddle, "nothing")
        compat.uninstall()
        with pytest.raises(ImportError):
            import paddle
    """)


def test_a_script_runs_with_its_arguments_its_neighbours_and_its_exit_status(tmp_path):
    script = """
        import sys, mindspore, neighbour
        print(__name__, sys.argv[1:], mindspore.Tensor([1.5]).asnumpy().dtype)
        sys.exit(3)
    """
    done = run(tmp_path, {"script.py": script, "neighbour.py": ""}, "eager.compat", "script.py", "-x")
    assert (done.returncode, done.stdout) == (3, "__main__ ['-x'] float32\n")
    assert run(tmp_path, {}, "eager.compat", "-m", "script", "-x").stdout == done.stdout
    assert "no file 'absent.py'" in run(tmp_path, {}, "eager.compat", "absent.py").stderr


def test_the_plugin_gives_each_file_its_own_context(tmp_path):
    files = {
        "conftest.py": "import mindspore",
        "test_a.py": """
            import mindspore as ms, paddle, pytest
            ms.set_context(mode=ms.GRAPH_MODE)

            @pytest.mark.level0
            def test_sees_its_import():
                assert ms.get_context("mode") == ms.GRAPH_MODE
                ms.set_context(enable_graph_kernel=True)
                paddle.enable_static()
        """,
        "test_b.py": """
            import eager, mindspore as ms, paddle, pytest

            @pytest.mark.parametrize("eager_device_count", [1])
            def test_sees_the_defaults(eager_device, eager_device_count):
                assert (ms.get_context("mode"), ms.get_context("enable_graph_kernel")) == (ms.PYNATIVE_MODE, False)
                assert paddle.in_dynamic_mode() and eager.array([1]).device == eager_device
        """,
    }
    done = run(tmp_path, files, "pytest", "-v", "-Werror", "--strict-markers", "--eager-compat")
    assert done.returncode == 0 and "[cpu-1] PASSED" in done.stdout and "[opencl:0-1] PASSED" in done.stdout, (
        done.stdout
    )
    assert "2 passed" in run(tmp_path, {}, "pytest", "--eager-compat", "--eager-device=cpu").stdout
    assert "no device 'tpu'" in run(tmp_path, {}, "pytest", "--eager-compat", "--eager-device=tpu").stderr


def test_the_plugin_is_inert_unless_used(tmp_path):
    files = {"test_a.py": "import sys\ndef test(): assert not {'eager', 'mindspore'} & set(sys.modules)"}
    assert "1 passed" in run(tmp_path, files, "pytest").stdout
