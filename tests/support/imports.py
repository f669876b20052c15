"""Who imports whom in the package, read from its Python and Cython sources."""

import re
from collections import defaultdict

from places import ROOT

SOURCES = sorted(
    path for top in ("eager", "pyx/eager") for path in (ROOT / top).rglob("*") if path.suffix in (".py", ".pyx", ".pxd")
)
STATEMENT = re.compile(r"^ *(?:from (eager[\w.]*) c?import (\([^)]*\)|[^#\n]*)|c?import (eager[\w.]*))", re.MULTILINE)
BY_NAME = re.compile(r"""f?"(eager(?:\.\w+)+)(\.?\{)?""")


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("pyx.").removesuffix(".__init__")


MODULES = {module_name(path) for path in SOURCES}


def code_of(path):
    """Without its docstrings, and with the files that it includes."""
    text = re.sub(r'(?s)""".*?"""', "", path.read_text())
    for name in re.findall(r'^include "(.*)"', text, re.MULTILINE):
        text += code_of(path.parent / name)
    return text


def imported_by(code):
    """The modules that it imports anywhere, even inside a function or by a name in a string."""
    for source, names, whole in STATEMENT.findall(code):
        for name in re.findall(r"(?:^|[,(])\s*(\w+|\*)", names):
            yield f"{source}.{name}" if f"{source}.{name}" in MODULES else source
        if whole:
            yield whole
    for line in code.splitlines():
        if re.search(r"import_module\(|__import__\(|_on_first_use\(", line):
            yield from (name for name, goes_on in BY_NAME.findall(line) if name in MODULES and not goes_on)


def import_graph():
    graph = defaultdict(set)
    for path in SOURCES:
        graph[module_name(path)] |= set(imported_by(code_of(path))) - {module_name(path)}
    return graph
