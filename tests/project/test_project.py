"""The layers of the package."""

import ast
import importlib
import inspect
import re
import shutil
import subprocess
import sys

from places import ROOT

import eager

LAYERS = {
    "_core": 0,
    "_kernels": 0,
    "primitives": 1,
    "ir": 2,
    "codegen": 2,
    "planning": 2,
    "capture": 3,
    "transforms": 3,
    "backends": 2,
    "graph": 4,
    "api": 5,
    "ops": 5,
    "random": 5,
    "distributed": 5,
    "linalg": 5,
    "fft": 5,
    "special": 5,
    "stats": 5,
    "numpy": 5,
    "scipy": 6,
    "sparsity": 6,
    "testing": 6,
    "nn": 6,
    "optim": 6,
    "checkpoints": 6,
    "formats": 6,
    "extend": 6,
    "methods": 6,
    "compat": 7,
}
SOURCES = [path for top in ("eager", "pyx/eager") for path in (ROOT / top).rglob("*.p[yx]*") if path.suffix != ".pyc"]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("pyx.").removesuffix(".__init__")


def test_imports_point_only_to_lower_layers():
    checked = 0
    for path in SOURCES:
        package = path.relative_to(ROOT).as_posix().split("eager/", 1)[1].split("/")[0].split(".")[0]
        if package in ("__init__", "__main__", "compat"):  # the faces have a stricter test
            continue
        for imported in re.findall(r"^\s*(?:from|c?import) eager(?:\.| import )(\w*)", path.read_text(), re.MULTILINE):
            sideways = "opencl" in (imported, package) and {imported, package} & {"transforms", "graph"}
            assert LAYERS[imported] <= LAYERS[package] and not sideways, f"{path} imports eager.{imported}"
            checked += 1
    assert checked > 100


FACES = sorted((ROOT / "eager/compat").rglob("*.py"))


def names_taken_from_eager(path):
    """The dotted path of each thing that a file imports from the package, or reads as `eager.a.b`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node)


def test_the_faces_use_only_public_names():
    taken = {(name, path) for path in FACES for name in names_taken_from_eager(path)}
    taken = {(name, path) for name, path in taken if re.fullmatch(r"eager(\.\w+)+", name)}
    private = []
    for name, path in taken:
        place = eager
        for part in name.split(".")[1:]:
            if not inspect.ismodule(place) or place.__name__ == "eager.compat":
                break
            if part not in dir(place):
                private.append(f"{path.relative_to(ROOT)}: {name}")
                break
            place = getattr(place, part)
    assert len(taken) > 500 and not private


def test_neither_face_imports_the_other():
    for path in FACES:
        others = {"mindspore", "paddle"} - {path.parent.name}
        imported = " ".join(names_taken_from_eager(path))
        assert not [other for other in others if f"eager.compat.{other}" in imported], path


def test_every_cimport_is_one_whose_changes_the_build_notices():
    # Cython does not see that `from package cimport module` depends on the module's .pxd.
    sources = list((ROOT / "pyx").rglob("*.p[yx][xdi]"))
    assert len(sources) > 60
    assert not [path for path in sources if re.search(r"^from eager(\.\w+)? cimport", path.read_text(), re.MULTILINE)]


def test_the_stubs_name_only_what_exists_and_all_of_tensor():
    stubs = list((ROOT / "eager").rglob("*.pyi"))
    assert stubs
    for stub in stubs:
        module = importlib.import_module(".".join(stub.relative_to(ROOT).with_suffix("").parts))
        names = re.findall(r"^(?:def |class |(?=\w+:))([a-zA-Z]\w*)", stub.read_text(), re.MULTILINE)
        assert names and all(hasattr(module, name) for name in names), stub
    stubbed = set(
        re.findall(r"^    (?:def )?([a-zA-Z]\w*)", (ROOT / "eager/_core/tensor.pyi").read_text(), re.MULTILINE)
    )
    assert stubbed - {"def"} == {name for name in dir(eager.Tensor) if name[0] != "_"}


def test_importing_unbuilt_sources_says_what_to_do(tmp_path):
    shutil.copytree(ROOT / "eager", tmp_path / "eager", ignore=shutil.ignore_patterns("*.so"))
    # -S keeps an editable install from supplying the missing modules.
    failed = subprocess.run([sys.executable, "-S", "-c", "import eager"], cwd=tmp_path, capture_output=True, text=True)
    assert "pip install -e ." in failed.stderr
