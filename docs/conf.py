"""Sphinx's settings for ``make docs``. The sources are the README, which is the home page, and the pages in docs/."""

import re
import shutil
from pathlib import Path

from pygments.lexers.special import TextLexer
from sphinx.application import Sphinx

ROOT = Path(__file__).parents[1]

project = "eager"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "docs/*.md"]
exclude_patterns = [path.name for path in ROOT.iterdir() if path.is_dir() and path.name != "docs"]  # not even walked
myst_heading_anchors = 4  # the anchors that GitHub gives
smartquotes = False
highlight_language = "text"

html_theme = "furo"
html_title = "eager"
html_copy_source = False
html_show_copyright = False
html_use_index = False


def _add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """The README's table of pages is the navigation. A page that it leaves out fails the build."""
    if name == root_doc:
        pages = re.findall(r"^\| \[(.*?)\]\((docs/[\w-]+)\.md\)", source[0], re.MULTILINE)
        entries = "".join(f"{title.replace('`', '')} <{page}>\n" for title, page in pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n{entries}```\n"


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.add_lexer("output", TextLexer)  # what the block before it prints
    app.connect("source-read", _add_navigation)
    app.connect("build-finished", _add_index)
