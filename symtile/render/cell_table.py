"""One array of a picture as a table of marked cells, and that table as text."""

from dataclasses import dataclass
from enum import Enum


class Mark(Enum):
    """What a cell is, with its character in the terminal and its meaning."""

    OUTSIDE = " ", ""
    PLAIN = ".", ""
    FIRST = "o", "the first tile"
    TILE = "#", "this tile"
    OFF_PATTERN = "!", "breaks the first tile's pattern"
    EXPECTED = "?", "where that pattern leads"
    UNREAD = "x", "in the box, but never read"

    def __init__(self, symbol: str, meaning: str) -> None:
        self.symbol = symbol
        self.meaning = meaning


@dataclass(frozen=True)
class CellTable:
    """Cells with labels for their rows and columns. A label is None where some are left out."""

    title: str
    rows: list[str | None]
    columns: list[str | None]
    cells: list[list[Mark]]
    row_breaks: frozenset[int]  # the rows and columns before which a tile ends
    column_breaks: frozenset[int]

    def __str__(self) -> str:
        margin = max(len(label or "") for label in self.rows) + 2

        def line(label: str, symbols: list[str], divider: str = "|", space: str = " ") -> str:
            text = f"{label:>{margin}} "
            for column, symbol in enumerate(symbols):
                text += (divider if column in self.column_breaks else space) + symbol
            return text.rstrip()

        lines = [self.title, f"{'':{margin}}  {self._ruler()}".rstrip()]
        for row, (label, marks) in enumerate(zip(self.rows, self.cells, strict=True)):
            if row in self.row_breaks:
                lines.append(line("", ["-"] * len(marks), "+", "-"))
            cells = zip(marks, self.columns, strict=True)
            symbols = ["~" if column is None else mark.symbol for mark, column in cells]
            lines.append(line(":", []) if label is None else line(label, symbols))
        return "\n".join(lines)

    def _ruler(self) -> str:
        """Column numbers, where there is room. If tiles are marked, only where one starts."""
        ruler = ""
        for column, label in enumerate(self.columns):
            is_wanted = column in self.column_breaks or not self.column_breaks
            if label is not None and (not ruler or (is_wanted and len(ruler) < 2 * column)):
                ruler = ruler.ljust(2 * column) + label
        return ruler
