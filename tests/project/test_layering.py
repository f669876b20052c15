"""Imports point down the table of docs/architecture.md, and never go round."""

import ast
import inspect
import re
from graphlib import TopologicalSorter

from imports import MODULES, import_graph, imported_by
from places import ROOT

import eager

TABLE = (ROOT / "docs/architecture.md").read_text().split("| Packages | Job |")[1].split("\n\n")[0]
ORDER = [name for row in TABLE.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])]
GRAPH = import_graph()
GRAPH["eager"].remove("eager.compat")  # named only for type checkers


def package_of(module):
    return [*module.split("."), "__init__"][1].replace("_kernels", "_core")


def test_the_table_lists_every_package():
    assert sorted(ORDER) == sorted(set(map(package_of, MODULES)))


def test_imports_point_down():
    pairs = [(module, each) for module, imported in GRAPH.items() for each in imported]
    assert len(pairs) > 3000
    assert not [pair for pair in pairs if ORDER.index(package_of(pair[0])) < ORDER.index(package_of(pair[1]))]


def test_no_modules_import_each_other_in_a_circle():
    assert set(TopologicalSorter(GRAPH).static_order()) == MODULES  # or CycleError names the circle


def test_every_way_to_import_is_seen():
    code = """
from eager.nn import (
    cell as cells, Dense,
)
cimport eager._core.pool as pool
def f():
    from eager._core.ref cimport Ref
    import_module("eager.scipy._sparse")
"""
    seen = {"eager.nn.cell", "eager.nn", "eager._core.pool", "eager._core.ref", "eager.scipy._sparse"}
    assert set(imported_by(code)) == seen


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
