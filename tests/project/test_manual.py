"""The examples, links and commands in the manual and the docstrings."""

import ast
import doctest
import importlib
import linecache
import re
import textwrap

import numpy as np
import pytest
from places import ROOT

import eager

SOURCES = [path for top in ("eager", "pyx/eager") for path in (ROOT / top).rglob("*.p[yx]*") if path.suffix != ".pyc"]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("pyx.").removesuffix(".__init__")


@pytest.mark.parametrize("path", [path for path in SOURCES if ">>> " in path.read_text()], ids=module_name)
def test_docstring_examples_run(path):
    # Read from the source, since doctest's own search misses native functions and whatever changed its module.
    source, names = path.read_text(), {**vars(importlib.import_module(module_name(path))), "eager": eager}
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    for literal in re.findall(r'(?s)r?""".*?"""', source):
        if ">>> " in literal:
            runner.run(parser.get_doctest(ast.literal_eval(literal), dict(names), path.name, str(path), 0))
    assert (runner.failures, runner.tries) == (0, source.count(">>> "))


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search(r"```py|\]\(", page.read_text())], ids=lambda page: page.name
)
def test_documentation_examples_run_and_links_resolve(page, capsys):
    text, names, printed = page.read_text(), {}, ""
    for language, block in re.findall(r"^ *```(\w*)\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL):
        # The reference's sessions are the docstrings' examples.
        assert language not in ("py", "python3", "pycon") or page.name == "reference.md", "it would not be run"
        if language == "python":
            name, block = f"<{page.name} {text.index(block)}>", textwrap.dedent(block)
            linecache.cache[name] = (len(block), None, block.splitlines(True), name)  # as a notebook keeps its cells
            exec(compile(block, name, "exec"), names)
            printed = capsys.readouterr().out
        elif language == "output":
            assert printed == block
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", re.sub(r"(?s)```.*?```|`.*?`", "", text)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], target


def test_the_readme_shows_the_slopes_that_finite_differences_give():
    code, shown = re.findall(r"(?s)```\w+\n(.*?)```", (ROOT / "README.md").read_text())[:2]
    names = {"eager": np}
    exec(re.search(r"(?s)def .*?\n\n", code)[0], names)
    slopes = [(names["warmth"](rate + 1e-6) - names["warmth"](rate - 1e-6)) / 2e-6 for rate in (0.1, 0.2, 0.3)]
    assert slopes == pytest.approx(list(map(float, re.findall(r"-?\d\.\d*", shown))), abs=1e-4)


def test_the_readme_lists_every_page_and_example():
    text = (ROOT / "README.md").read_text()
    pages, examples = list(ROOT.glob("docs/*.md")), list(ROOT.glob("examples/*.py"))
    assert pages and examples
    for path in pages + examples:
        assert path.relative_to(ROOT).as_posix() in text
