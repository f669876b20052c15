"""A picture of which rank holds which block."""

from collections import defaultdict
from html import escape

from eager._core import traits
from eager._core.tensor import Tensor
from eager.distributed.layout import Box, grid_of

Table = list[list[str]]


class Picture(str):
    """Text, which shows as itself at the REPL and as a table in a notebook."""

    html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def _label(box: Box) -> str:
    return ", ".join(f"{start}:{stop}" for start, stop in box)


def _as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    rule = " " * (widths[0] + 1) + "+" + "+".join("-" * (width + 2) for width in widths[1:]) + "+"
    lines = []
    for i, (label, *entries) in enumerate(table):
        bar = "|" if i else " "
        cells = "".join(f" {entry:^{width}} {bar}" for entry, width in zip(entries, widths[1:], strict=True))
        lines += [f"{label:>{widths[0]}} {bar}{cells}".rstrip(), rule]
    return "\n".join(lines)


def _as_html(caption: str, table: Table) -> str:
    rows = ["".join(f"<th>{entry}</th>" for entry in table[0])]
    for i, (label, *entries) in enumerate(table[1:]):
        hues = [(i * len(entries) + k) * 137 % 360 for k in range(len(entries))]
        style = "color: black; text-align: center; padding: 1em; background: hsl({}, 60%, 85%)"
        cells = [f'<td style="{style.format(hue)}">{entry}</td>' for hue, entry in zip(hues, entries, strict=True)]
        rows.append(f"<th>{label}</th>{''.join(cells)}")
    return f"<table><caption>{escape(caption)}</caption>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def visualize(x: Tensor, /) -> Picture:
    """A table of the ranks that hold each block, with the last axis across. It communicates nothing.

    >>> from eager.distributed import ProcessMesh, Shard, shard_tensor
    >>> print(visualize(shard_tensor(eager.ones((3, 8)), ProcessMesh([[0, 1], [2, 3]]), [Shard(1)])))
    float64[3, 8] as [Shard(dim=1), Replicate()] on ProcessMesh([[0, 1], [2, 3]], dim_names=['d0', 'd1'])
             0:4          4:8
        +------------+------------+
    0:3 | ranks 0, 1 | ranks 2, 3 |
        +------------+------------+
    """
    layout = traits.layout_in(x) if isinstance(x, Tensor) else None
    if layout is None:
        raise ValueError("visualize: the tensor is not sharded")
    grid = grid_of(layout.mesh)
    holders: defaultdict[Box, list[int]] = defaultdict(list)
    for place, rank in grid.ranks.items():
        holders[grid.box(layout.shown, x.shape, place)].append(rank)
    rows, columns = sorted({box[:-1] for box in holders}), sorted({box[-1:] for box in holders})
    table = [["", *map(_label, columns)]]
    for row in rows:
        groups = [sorted(holders[row + column]) for column in columns]
        table.append([_label(row), *[f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}" for ranks in groups]])
    caption = f"{x.dtype}{list(x.shape)} as {x.placements} on {layout.mesh}"
    picture = Picture(f"{caption}\n{_as_text(table)}")
    picture.html = _as_html(caption, table)
    return picture
