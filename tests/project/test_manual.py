"""The examples, links and commands in the manual and the docstrings."""

import ast
import doctest
import importlib
import linecache
import pkgutil
import re
import shlex
import textwrap
import tomllib

import numpy as np
import pytest
from imports import SOURCES, module_name
from places import ROOT

import eager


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
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    return [(language, textwrap.dedent(block)) for language, block in FENCE.findall(page.read_text())]


def prose(page):
    return FENCE.sub("", page.read_text())


def snippets():
    """Each line of a shell block and each span of code in the manual, with its page's name."""
    for page in PAGES:
        for language, block in blocks(page):
            if language == "sh":
                yield from ((page.name, line.partition(" # ")[0].strip()) for line in block.splitlines())
        yield from ((page.name, " ".join(span.split())) for span in re.findall(r"`([^`]+)`", prose(page)))


def mentions(pattern):
    found = {(page, match) for page, snippet in snippets() for match in re.findall(pattern, snippet)}
    assert found, pattern
    return sorted(found)


@pytest.mark.parametrize("page", [page for page in PAGES if "python" in dict(blocks(page))], ids=lambda page: page.name)
def test_a_pages_examples_run_and_print_what_it_shows(page, capsys):
    names, printed = {}, None
    for number, (language, block) in enumerate(blocks(page)):
        if language == "python":
            name = f"<{page.name}, block {number}>"
            linecache.cache[name] = (len(block), None, block.splitlines(True), name)  # as a notebook keeps its cells
            exec(compile(block, name, "exec"), names)
            printed = capsys.readouterr().out
        elif language == "output":
            assert printed == block


def test_no_example_escapes_by_its_fence():
    for page in PAGES:
        # The reference's sessions are the docstrings' examples. A `text` block is a drawing or a listing.
        known = {"pycon"} if page.name == "reference.md" else {"python", "output", "sh", "text"}
        languages = " ".join(language or "none" for language, _ in blocks(page))
        assert set(languages.split()) <= known, page.name
        assert languages.count("output") == languages.count("python output"), page.name
        assert not re.search(r"```|~~~|\n\n {4,}\S", prose(page)), f"{page.name} has an indented block or a stray fence"


def test_links_resolve():
    links = [
        (page, *link)
        for page in PAGES
        for link in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", re.sub(r"`[^`]+`", "", prose(page)))
    ]
    assert len(links) > 100
    for page, target, anchor in links:
        linked = page.parent / target if target else page
        assert linked.exists(), (page.name, target)
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], page.name


def test_the_files_that_it_names_exist():
    paths = mentions(r"(?<![\w/.$-])(?:\.ci|benchmarks|docs|eager|examples|opencl|pyx|tests)/[\w./*-]*")
    paths = [(page, path) for page, path in paths if path != "eager/backends/opencl/kernels"]  # only a wheel has it
    assert not [(page, path) for page, path in paths if not list(ROOT.glob(path.rstrip("/.")))]


def test_the_names_that_it_gives_exist():
    def exists(name):
        try:
            pkgutil.resolve_name(name)
        except (AttributeError, ImportError):
            return False
        return True

    assert not [(page, name) for page, name in mentions(r"(?<![\w./-])eager(?:\.\w+)+") if not exists(name)]


def test_its_make_commands_name_targets_and_variables_that_exist():
    makefile = (ROOT / "Makefile").read_text()
    targets = re.findall(r"^([\w-]+):", makefile, re.MULTILINE)
    for page, arguments in mentions(r"^(?:\w+=\S+ )*make (.*)"):
        for word in shlex.split(arguments):
            variable, is_set, _ = word.partition("=")
            assert re.search(rf"\$\({variable}\)", makefile) if is_set else word in targets, (page, word)


def test_its_scripts_take_the_flags_that_it_passes():
    for page, (script, arguments) in mentions(r"python (?:-m eager\.compat )?(\w+/[\w/]+\.py) (.*--.*)"):
        source = (ROOT / script).read_text()
        assert all(f'"{flag}"' in source for flag in re.findall(r"--[\w-]+", arguments)), (page, script, arguments)


def test_its_pytest_commands_take_the_flags_that_it_passes(pytestconfig):
    for _, arguments in mentions(r"\bpytest (.*--.*)"):
        for flag in re.findall(r"--[\w-]+", arguments):
            pytestconfig.getoption(flag)  # raises for one that does not exist


def test_the_extras_that_it_installs_exist():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for page, names in mentions(r"pip install .*(?:\.|eager-array|\.whl)\[([\w,]+)\]"):
        assert set(names.split(",")) <= set(extras), page


def test_the_readme_shows_the_slopes_that_finite_differences_give():
    (_, code), (_, shown) = blocks(ROOT / "README.md")[:2]
    names = {"eager": np}
    exec(re.search(r"(?s)def .*?\n\n", code)[0], names)
    slopes = [(names["warmth"](rate + 1e-6) - names["warmth"](rate - 1e-6)) / 2e-6 for rate in (0.1, 0.2, 0.3)]
    assert slopes == pytest.approx(list(map(float, re.findall(r"-?\d\.\d*", shown))), abs=1e-4)


@pytest.mark.parametrize(("index", "pattern"), [("README.md", "docs/*.md"), ("docs/examples.md", "examples/*.py")])
def test_every_page_and_example_is_listed(index, pattern):
    rows = "".join(re.findall(r"^\|.*", (ROOT / index).read_text(), re.MULTILINE))
    paths = [path.relative_to(ROOT).as_posix() for path in ROOT.glob(pattern)]
    assert paths and not [path for path in paths if path not in rows]
