"""Rewrites the table in scipy.md from the rules themselves: ``make reference``."""

import re
from collections import defaultdict
from pathlib import Path

from eager.scipy import stats
from eager.scipy._modules import TABLES, rules_of

PAGE = Path(__file__).with_name("scipy.md")


def _row(title: str, names: list[str]) -> str:
    return f"| {title} | `{' '.join(sorted(names, key=str.lower))}` |"


def table() -> str:
    rows = [_row(f"`{module}`", list(rules_of(module))) for module in TABLES if module != "stats"]
    laws = defaultdict(list)
    for name in rules_of("stats"):
        laws[" ".join(sorted(getattr(stats, name)._methods))].append(name)
    rows += [_row(f"`stats`, with `{methods}`", names) for methods, names in laws.items()]
    return "\n".join(["| Module | Names |", "|---|---|", *rows])


def page() -> str:
    return re.sub(r"(?s)(<!-- generated -->\n).*?(\n<!-- end -->)", lambda x: x[1] + table() + x[2], PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())
