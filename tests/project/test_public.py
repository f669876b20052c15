"""The public names: what the REPL shows of them, what pickles say, and the list of those that are promised.

Run as a program, this file adds today's names to that list.
"""

import ast
import importlib
import importlib.util
import inspect
import io
import pickle
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from places import ROOT

import eager
from eager._core.exports import PUBLIC

PROMISED = ROOT / "tests/project/public_names.txt"

_spec = importlib.util.spec_from_file_location("reference", ROOT / "docs/reference.py")
reference = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(reference)

EXPORTS = {f"{module.__name__}.{name}": item for module, items in reference.exports() for name, item in items.items()}
OURS = {name: item for name, item in EXPORTS.items() if reference.is_ours(item)}
WRAPPERS = {name: getattr(eager, name)(abs) for name in ("custom_jvp", "custom_vjp", "fuse", "jit")}
# A class does not show what its instances hold.
ATTRIBUTES = [
    (eager.ones(()).device, "kind memory name"),
    (eager.Parameter(0.0), "name requires_grad"),
    (eager.finfo(float), "bits dtype eps max min smallest_normal"),
    (eager.iinfo(int), "bits dtype max min"),
    (eager.profile(), "events"),
    (eager.distributed.Partial(), "reduce_type"),
    (eager.distributed.Shard(0), "dim"),
    (eager.nn.BatchNorm2d(1), "beta gamma moving_mean moving_variance"),
    (eager.nn.Conv2d(1, 1, 1), "bias weight"),
    (eager.nn.Dense(1, 1), "bias weight"),
    (eager.nn.Embedding(1, 1), "embedding_table"),
    (eager.nn.LayerNorm(1), "beta gamma"),
    (eager.optim.SGD([eager.Parameter(0.0)]), "parameters"),
    (eager.extend.Spec((), float), "device dtype placements process_mesh shape"),
]
# Checkpoints hold these Cells' Parameters by name.
CELLS = [
    *(kind(1, 1, 1) for kind in (eager.nn.Conv1d, eager.nn.Conv3d, eager.nn.ConvTranspose2d)),
    *(kind(1, 1, bidirectional=True) for kind in (eager.nn.GRU, eager.nn.LSTM)),
    eager.nn.BatchNorm1d(1),
    eager.nn.GroupNorm(1, 1),
    eager.nn.MultiheadAttention(1, 1),
    eager.nn.RMSNorm(1),
]
ATTRIBUTES += [(cell, " ".join({key.split(".")[0] for key in cell.state_dict()})) for cell in CELLS]
RESULTS = {
    "eager.nn.Cell.load_state_dict": (eager.nn.Cell().load_state_dict({}), "missing_keys unexpected_keys"),
    "eager.nn.Cell.register_forward_hook": (eager.nn.Cell().register_forward_hook(print), "remove"),
}
PRIVATE_VARIABLES = {"EAGER_MPI_PROCESS"}


def environment_variables():
    sources = [*(ROOT / "eager").rglob("*.py"), *(ROOT / "pyx").rglob("*.pyx")]
    return {name for path in sources for name in re.findall(r'"(EAGER_[A-Z_]+)"', path.read_text())} - PRIVATE_VARIABLES


def surface():
    """A line for each public name, with its signature if it has one."""
    lines = [f"eager.{name}" for name in dir(eager) if inspect.ismodule(getattr(eager, name))]
    for name, item in EXPORTS.items():
        lines.append(f"{name}{reference.call_of(item)}")
        if name in OURS and (base := reference.base_of(item)):
            lines.append(f"{name} derives from {base.__name__}")
        lines += [f"{name}.{member}{'' if call is None else call}" for member, _, call in reference.members(item)]
    for name, wrapper in WRAPPERS.items():
        methods = [method for method in dir(wrapper) if method[0] != "_"]
        lines += [f"eager.{name}.result.{each}{reference.signature(getattr(wrapper, each))}" for each in methods]
    for instance, attributes in ATTRIBUTES:
        name = f"{type(instance).__module__}.{type(instance).__name__}"
        lines += [f"{name}.{each}" for each in attributes.split() if hasattr(instance, each)]
    for name, (result, attributes) in RESULTS.items():
        lines += [f"{name}.result.{each}" for each in attributes.split() if hasattr(result, each)]
    lines += [f"environment variable {name}" for name in environment_variables()]
    return sorted(set(lines))


def parameters(line):
    """The kind, name and default of each parameter in a line."""
    found = ast.parse(f"def f{line[line.index('(') :]}: pass").body[0].args
    ordered = [("only", each) for each in found.posonlyargs] + [("either", each) for each in found.args]
    defaults = [None] * (len(ordered) - len(found.defaults)) + found.defaults + found.kw_defaults
    listed = zip(ordered + [("keyword", each) for each in found.kwonlyargs], defaults, strict=True)
    stars = [(kind, kind, "") for kind, each in (("*", found.vararg), ("**", found.kwarg)) if each]
    return [(kind, each.arg, default and ast.unparse(default)) for (kind, each), default in listed] + stars


def still_holds(old, new):
    """Whether every call that the old line allows means the same under the new one."""
    if old == new or "(" not in old or "(" not in new:
        return old == new
    before, after = parameters(old), parameters(new)
    kept = set()
    for i, (kind, name, default) in enumerate(before):
        kinds = (kind,) if kind in ("*", "**") else (kind, "either")
        places = [i][: len(after) - i] if kind in ("only", "either") else range(len(after))
        places = [j for j in places if after[j][0] in kinds and (kind == "only" or after[j][1] == name)]
        if not places or default not in (None, after[places[0]][2]):
            return False
        kept.add(places[0])
    added = [each for j, each in enumerate(after) if j not in kept]
    takes_the_rest = ("*", "*", "") in before
    return all(
        default is not None and not (takes_the_rest and kind in ("only", "either")) for kind, _, default in added
    )


def broken_promises(lines):
    today = {line.split("(")[0]: line for line in lines}
    pairs = [(old, today.get(old.split("(")[0], "nothing")) for old in PROMISED.read_text().splitlines()]
    broken = [f"  {old}\n    is now {new}\n" for old, new in pairs if not still_holds(old, new)]
    return broken and f"Programs rely on these, so they may not be removed or changed like this:\n{''.join(broken)}"


def test_every_promised_name_is_kept_and_every_public_name_is_promised():
    lines = surface()
    broken = broken_promises(lines)
    assert not broken, broken
    added = sorted(set(lines) - set(PROMISED.read_text().splitlines()))
    assert not added, (
        f"New names and new optional parameters are fine, but each is a promise, as it can never be removed or changed "
        f"incompatibly. Record them with `python tests/project/test_public.py`, or make them private: {added}"
    )


@pytest.mark.parametrize(
    ("old", "new", "holds"),
    [
        ("f(a)", "f(a, b=1, *c, d=2, **e)", True),
        ("f(a, /, *, b=1)", "f(x, b=1)", True),
        ("f(a, *b, **c)", "f(a=0, *x, d=1, **y)", True),
        ("f(a)", "f(a, b)", False),
        ("f(a)", "f(b)", False),
        ("f(a)", "f(a, /)", False),
        ("f(a)", "f(*, a)", False),
        ("f(a, b)", "f(a)", False),
        ("f(a=1)", "f(a=2)", False),
        ("f(a=1)", "f(a)", False),
        ("f(a=1, b=2)", "f(b=2, a=1)", False),
        ("f(*a)", "f(b=1, *a)", False),
        ("f(**a)", "f()", False),
        ("f()", "f", False),
        ("f", "nothing", False),
    ],
)
def test_a_signature_may_only_grow(old, new, holds):
    assert still_holds(old, new) == holds


def test_the_reference_is_current():
    is_current = reference.PAGE.read_text() == reference.page()
    assert is_current, "docs/reference.md is behind the docstrings: run `make reference`"


def test_dir_shows_only_public_names():
    unlisted = {"eager": {"compat", "distributed", "extend", "numpy", "scipy"}, "eager.compat": {"mindspore", "paddle"}}
    for module in map(importlib.import_module, PUBLIC):
        assert dir(module) == sorted({*module.__all__, *unlisted.get(module.__name__, ())})
        assert not any(name.startswith("_") for name in dir(module))
    shown = [[name for name in dir(each) if name[0] != "_"] for each in (eager.sin, eager.jit(abs), eager.fuse(abs))]
    assert shown == [[], ["explain"], ["explain"]]
    assert dir(eager.stats.poisson(3)) == ["logpmf", "pmf"]


def test_help_describes_every_name_and_shows_its_signature():
    assert len(OURS) > 300
    for name, item in OURS.items():
        assert item.__doc__, name
        if inspect.isroutine(item):
            text = pydoc.render_doc(item, renderer=pydoc.plaintext)
            assert f"\n{item.__name__}(" in text and "(...)\n" not in text, name
            assert not re.search(r"numpy\._typing", text), f"{name} needs `from __future__ import annotations`"
        for member, _, call in reference.members(item):
            assert call is None or inspect.getdoc(getattr(item, member)), f"{name}.{member}"
    assert "\n    sin(x, /)\n" in pydoc.render_doc(eager, renderer=pydoc.plaintext)
    assert repr(eager.special.erf) == "<function eager.special.erf>"


def test_type_checkers_see_the_names_that_load_on_demand():
    source = ast.parse(Path(eager.__file__).read_text())
    seen = set()
    for node in ast.walk(source):
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            seen |= set(importlib.import_module(node.module).__all__) if alias.name == "*" else {alias.asname}
    assert {name for name in seen if name and name[0] != "_"} == set(dir(eager))


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.split(".")[0] != "eager" or f"{module}.{name}" in EXPORTS, f"{module}.{name} is private"
        return super().find_class(module, name)


def reloaded(item):
    return PublicOnly(io.BytesIO(pickle.dumps(item))).load()


def test_pickles_name_nothing_private():
    assert len(OURS) > 300
    for name, item in OURS.items():
        assert reloaded(item) is item or inspect.ismethod(item), name
    cell = eager.nn.Dense(2, 2, activation=eager.ops.relu)
    assert reloaded(cell)(np.eye(2)).tolist() == cell(np.eye(2)).tolist()
    for result in (eager.unique_all([1, 1]), eager.linalg.svd(np.eye(2))):
        assert type(reloaded(result)) is type(result)
    assert reloaded(eager.stats.norm(1, scale=2)).cdf(1.0) == 0.5
    assert reloaded(eager.jit(eager.sum))(np.ones(3)) == 3


def test_importing_leaves_the_rest_for_later():
    code = "import sys, eager; print(*sys.modules); from eager import *; print(*sys.modules)"
    at_first, starred = map(str.split, subprocess.check_output([sys.executable, "-c", code], text=True).splitlines())
    assert set(at_first) & {*PUBLIC, "eager.graph.jit", "scipy", "pyopencl"} == {"eager"}
    assert not set(starred) & {"eager.distributed", "eager.compat", "mpi4py"}


if __name__ == "__main__":
    PROMISED.touch()
    if refusal := broken_promises(surface()):
        sys.exit(refusal)
    PROMISED.write_text("\n".join(surface()) + "\n")
