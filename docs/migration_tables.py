"""Rewrites the lists of names in migration.md from the faces' tables: ``python docs/migration_tables.py``."""

import re
import textwrap
from importlib import import_module
from pathlib import Path

import eager

PAGE = Path(__file__).with_name("migration.md")


def _listed(title: str, names: list[str]) -> str:
    return textwrap.fill(f"- **{title}**: `{' '.join(names)}`", 120, subsequent_indent="  ", break_on_hyphens=False)


def coverage(face: str) -> str:
    """Each name once, under the shortest path that has it, and then the paths that only repeat names."""
    home = import_module(f"eager.compat.{face}")
    table = import_module(f"eager.compat.{face}._paths").MODULES
    seen: set[tuple[str, int]] = set()
    lines, others = [], []
    modules = {path: names() for path, names in table.items()}
    for path in sorted(modules, key=lambda path: (path.count("."), -len(modules[path]) if path else -(10**9), path)):
        found = {(name, id(each)) for name, each in modules[path].items() if not name.startswith("_")}
        if new := sorted((name for name, _ in found - seen), key=lambda name: (name.lower(), name)):
            lines.append(_listed(f"`{face}.{path}`".replace(".`", "`"), new))
        else:
            others.append(path)
        seen |= found
    methods = sorted(name for name in set(dir(home.Tensor)) - set(dir(eager.Tensor)) if not name.startswith("_"))
    return "\n".join([*lines, _listed("`Tensor`, beyond `eager`'s", methods), _listed("Other paths", sorted(others))])


def refreshed(page: str) -> str:
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}{coverage(found[2])}\n{found[3]}",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text()))
