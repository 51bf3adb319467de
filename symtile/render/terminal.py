"""Text for the terminal."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from symtile.render.picture import Mark, Panel, Picture

# Control characters, and the marks that reorder text, would let a name in the input draw at will.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """`text` with each character that a terminal would act on written as an escape."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def picture_text(picture: Picture) -> str:
    legend = "   ".join(f"{mark.symbol} {mark.meaning}" for mark in picture.legend)
    return "\n\n".join([*map(_panel_text, picture.panels), legend]).rstrip()


def _panel_text(panel: Panel) -> str:
    margin = max(len(label or "") for label in panel.rows) + 3

    def line(label: str, symbols: list[str], divider: str = "|", space: str = " ") -> str:
        cells = [
            (divider if at in panel.column_breaks else space) + s for at, s in enumerate(symbols)
        ]
        return f"{label:>{margin - 1}} {''.join(cells)}".rstrip()

    lines = [panel.title, (" " * (margin + 1) + _ruler(panel)).rstrip()]
    for at, (label, row) in enumerate(zip(panel.rows, panel.cells, strict=True)):
        if at in panel.row_breaks:
            lines.append(line("", ["-"] * len(row), "+", "-"))
        symbols = [_symbol(mark, column) for mark, column in zip(row, panel.columns, strict=True)]
        lines.append(line(":", []) if label is None else line(label, symbols))
    return "\n".join(lines)


def _symbol(mark: Mark, column: str | None) -> str:
    return "~" if column is None else mark.symbol


def _ruler(panel: Panel) -> str:
    """Column numbers, each starting above its cell, as many as there is room for."""
    ruler = ""
    for at, label in enumerate(panel.columns):
        starts_tile = not panel.column_breaks or at in panel.column_breaks or not ruler
        if label is not None and starts_tile and (not ruler or len(ruler) < 2 * at):
            ruler = ruler.ljust(2 * at) + label
    return ruler
