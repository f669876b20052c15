"""The layers of the package, and the examples in its documentation."""

import doctest
import importlib
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import eager

ROOT = Path(__file__).parent.parent
LAYERS = {
    "_core": 0,
    "_kernels": 0,
    "primitives": 1,
    "transforms": 2,
    "graph": 2,
    "opencl": 2,
    "api": 3,
    "ops": 3,
    "random": 3,
    "distributed": 3,
    "linalg": 3,
    "fft": 3,
    "special": 3,
    "stats": 3,
    "numpy": 3,
    "compat": 5,
    "testing": 4,
    "nn": 4,
    "optim": 4,
    "checkpoints": 4,
}
SOURCES = [path for top in ("eager", "pyx/eager") for path in (ROOT / top).rglob("*.p[yx]*") if path.suffix != ".pyc"]


def test_imports_point_only_to_lower_layers():
    checked = 0
    for path in SOURCES:
        package = path.relative_to(ROOT).as_posix().split("eager/", 1)[1].split("/")[0].split(".")[0]
        if package in ("__init__", "__main__"):
            continue
        for imported in re.findall(r"^\s*(?:from|c?import) eager(?:\.| import )(\w*)", path.read_text(), re.MULTILINE):
            sideways = LAYERS[imported] == LAYERS[package] == 2 and imported != package
            assert LAYERS[imported] <= LAYERS[package] and not sideways, f"{path} imports eager.{imported}"
            checked += 1
    assert checked > 100


def test_the_stubs_name_only_what_exists_and_all_of_tensor():
    for stub in (ROOT / "eager").rglob("*.pyi"):
        module = importlib.import_module(".".join(stub.relative_to(ROOT).with_suffix("").parts))
        names = re.findall(r"^(?:def |class |(?=\w+:))([a-zA-Z]\w*)", stub.read_text(), re.MULTILINE)
        assert names and all(hasattr(module, name) for name in names), stub
    stubbed = set(
        re.findall(r"^    (?:def )?([a-zA-Z]\w*)", (ROOT / "eager/_core/tensor.pyi").read_text(), re.MULTILINE)
    )
    assert stubbed - {"def"} == {name for name in dir(eager.Tensor) if name[0] != "_"}


def test_docstring_examples_run():
    modules = [importlib.import_module(found.name) for found in pkgutil.walk_packages(eager.__path__, "eager.")]
    results = [doctest.testmod(module, extraglobs={"eager": eager}) for module in [eager, *modules]]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 5


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_documentation_examples_run_and_links_resolve(page):
    text, names = page.read_text(), {}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(compile(block, page.name, "exec"), names)
    for target in re.findall(r"\]\(([\w./-]+\.md)", text):
        assert (page.parent / target).exists()


def test_importing_unbuilt_sources_says_what_to_do(tmp_path):
    shutil.copytree(ROOT / "eager", tmp_path / "eager", ignore=shutil.ignore_patterns("*.so"))
    # -S keeps an editable install from supplying the missing modules.
    failed = subprocess.run([sys.executable, "-S", "-c", "import eager"], cwd=tmp_path, capture_output=True, text=True)
    assert "pip install -e ." in failed.stderr
