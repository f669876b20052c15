"""``import eager`` is quick because of what it leaves for later. NumPy's own imports do not count."""

import subprocess
import sys

OURS = "backends codegen distributed graph linalg nn numpy ops random scipy transforms.control".split()
PLUGGED_IN = ("eager.capture.", "eager.ir.", "eager.planning.")  # only their `__init__` may load
OTHERS = "ast dataclasses decimal fractions hashlib json llvmlite ml_dtypes numpy.random pyopencl scipy".split()


def heavy_modules_after(statement):
    code = f"import sys, numpy; before = set(sys.modules); {statement}; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "eager._core.tensor" in loaded
    heavy = {*OTHERS, *(f"eager.{name}" for name in OURS)}
    return sorted(name for name in loaded if name in heavy or name.startswith(PLUGGED_IN))


def test_importing_loads_nothing_heavy():
    assert heavy_modules_after("import eager") == []


def test_numpys_tables_load_at_their_first_use_and_without_the_code_generator():
    loaded = heavy_modules_after("import eager; numpy.sum(numpy.sin(eager.ones(2)))")
    assert "eager.numpy" in loaded and not {"eager.codegen", "eager.ops", "eager.scipy"} & set(loaded)
