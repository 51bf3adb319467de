"""Pictures of tiles as SVG, with no script, style sheet or outside resource."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from symtile.render.cell_table import CellTable, Mark
from symtile.render.markup import Markup, tag

_NAMESPACE = "http://www.w3.org/2000/svg"
_CELL = 18
_CHARACTER = 7.3  # the width of one, in the monospace font
_LINE = 17
_MARGIN = 12
_INK = "#1f2933"
_FILLS = {
    Mark.PLAIN: "#eef1f4",
    Mark.FIRST: "#a9cdee",
    Mark.TILE: "#2f74b5",
    Mark.OFF_PATTERN: "#d1495b",
    Mark.EXPECTED: "#f6c85f",
    Mark.UNREAD: "#f6c85f",
}


def picture_svg(caption: str, tables: Sequence[CellTable], legend: Sequence[Mark]) -> str:
    """The caption, the tables side by side under it, and then the legend."""
    tables_width = sum(_table_width(table) + 2 * _CELL for table in tables) - 2 * _CELL
    width = max(sum(map(_entry_width, legend)), tables_width, 480)
    characters = int(width / _CHARACTER)
    lines = [line for text in caption.split("\n") for line in textwrap.wrap(text, characters)]
    parts = [tag("text", line, x=0, y=_LINE * (row + 0.7)) for row, line in enumerate(lines)]

    x, y = 0.0, _LINE * (len(lines) + 0.6)
    for table in tables:
        parts.append(tag("g", *_table(table), transform=f"translate({x:g} {y:g})"))
        x += _table_width(table) + 2 * _CELL

    x, y = 0, y + 2 * _LINE + _CELL * max(len(table.rows) for table in tables) + _MARGIN
    for mark in legend:
        parts += [*_squares(mark, [(x, y)]), tag("text", mark.meaning, x=x + _CELL + 4, y=y + 13)]
        x += _entry_width(mark)

    width, height = round(width) + 2 * _MARGIN, round(y) + _CELL + 2 * _MARGIN
    background = tag("rect", width=width, height=height, fill="#fff")
    content = tag("g", parts, transform=f"translate({_MARGIN} {_MARGIN})", fill=_INK)
    size = {"width": width, "height": height, "viewBox": f"0 0 {width} {height}"}
    style = {"font_family": "monospace", "font_size": 12, "role": "img"}
    return tag("svg", background, content, xmlns=_NAMESPACE, **size, **style) + "\n"


def _entry_width(mark: Mark) -> float:
    return 2 * _CELL + _CHARACTER * len(mark.meaning)


def _row_labels_width(table: CellTable) -> float:
    return _CHARACTER * max(len(label or "") for label in table.rows) + 4


def _table_width(table: CellTable) -> float:
    last_label = _CHARACTER * max(len(label or "") for label in table.columns)
    cells = _row_labels_width(table) + _CELL * (len(table.columns) - 1) + max(_CELL, last_label)
    return max(cells, _CHARACTER * len(table.title))


def _table(table: CellTable) -> Iterator[Markup]:
    left, top = _row_labels_width(table), 2 * _LINE
    right, bottom = left + _CELL * len(table.columns), top + _CELL * len(table.rows)
    yield tag("text", table.title, x=0, y=12, font_weight="bold")
    end_of_labels = 0.0
    for column, label in enumerate(table.columns):
        x = left + _CELL * column
        if label is None:
            yield tag("text", "…", x=x + 4, y=(top + bottom) / 2 + 2)
        elif x >= end_of_labels:
            yield tag("text", label, x=x + 3, y=top - 4, font_size=10)
            end_of_labels = x + 6 * len(label) + 5
    corners: dict[Mark, list[tuple[float, float]]] = defaultdict(list)
    for row, (label, marks) in enumerate(zip(table.rows, table.cells, strict=True)):
        y = top + _CELL * row
        if label is None:
            yield tag("text", "⋮", x=(left + right) / 2 - 4, y=y + 13)
        elif label:
            yield tag("text", label, x=left - 3, y=y + 13, font_size=10, text_anchor="end")
        for column, mark in enumerate(marks):
            corners[mark].append((left + _CELL * column, y))
    for mark in _FILLS:
        if corners[mark]:
            yield from _squares(mark, corners[mark])
    lines = [f"M{left + _CELL * column:g} {top}V{bottom}" for column in sorted(table.column_breaks)]
    lines += [f"M{left:g} {top + _CELL * row}H{right:g}" for row in sorted(table.row_breaks)]
    if lines:
        yield tag("path", d="".join(lines), stroke=_INK, stroke_width=1.5)


def _squares(mark: Mark, corners: Sequence[tuple[float, float]]) -> Iterator[Markup]:
    """The cells that have one mark, given by their top left corners."""
    side = _CELL - 2
    outline = "".join(f"M{x + 1:g} {y + 1:g}h{side}v{side}h-{side}z" for x, y in corners)
    yield tag("path", d=outline, fill=_FILLS[mark])
    # Offending cells carry their symbol too, so that colour alone need not tell them apart.
    if mark not in (Mark.PLAIN, Mark.FIRST, Mark.TILE):
        style = {"text_anchor": "middle", "font_weight": "bold"}
        for x, y in corners:
            yield tag("text", mark.symbol, x=x + _CELL / 2, y=y + 13, **style)
