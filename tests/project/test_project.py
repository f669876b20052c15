"""The build and the stubs keep step with the sources."""

import importlib
import re
import shutil
import subprocess
import sys

from places import ROOT

import eager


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


def test_importing_with_the_gil_forced_off_says_what_to_do():
    # Only a free-threaded Python accepts -X gil=0, which sets this flag.
    script = "import sys, unittest.mock; sys.flags = unittest.mock.Mock(gil=0, verbose=0, optimize=0); import eager"
    failed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ImportError: eager needs the GIL" in failed.stderr
