"""Finds the line of the user's code for an instruction, from its metadata."""

import re

from symtile.frontends.hlo.scanner import FLAT_GROUP, STRING, Scanner, token
from symtile.graph.graph import Source

_TABLE = token(r"(FileNames|FunctionNames|FileLocations|StackFrames)\b(?! [({=])")
_ROW = token(rf"([0-9]{{1,18}}) ({STRING}|{FLAT_GROUP})")
_FIELD = re.compile(rf"\b(\w+)\s*=\s*({STRING}|\w+)")
_ESCAPE = re.compile(rb"""\\(?:([0-3][0-7]{2})|([\\"']))""")
_FRAME = re.compile(r"stack_frame_id\s*=\s*([0-9]+)")
_FILE_AND_LINE = re.compile(rf"source_file\s*=\s*({STRING})[\s,]*source_line\s*=\s*([0-9]{{1,9}})")


class SourceTables:
    """The module's tables of files and stack frames. Only a stack's innermost frame is used."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, str | None], str] = {}
        self._frames: dict[str, Source | None] = {}

    def read_table(self, scanner: Scanner) -> bool:
        """Reads a table, if one comes next."""
        title = scanner.take(_TABLE)
        while title and (row := scanner.take(_ROW)):
            self._rows[title[1], row[1]] = row[2]
        return title is not None

    def source(self, metadata: str) -> Source | None:
        if frame := _FRAME.search(metadata):
            if frame[1] not in self._frames:
                self._frames[frame[1]] = self._frame_source(frame[1])
            return self._frames[frame[1]]
        found = _FILE_AND_LINE.search(metadata)
        return Source(_unquoted(found[1]), int(found[2])) if found else None

    def _frame_source(self, frame: str) -> Source | None:
        location_id = self._fields("StackFrames", frame).get("file_location_id")
        location = self._fields("FileLocations", location_id)
        file = self._rows.get(("FileNames", location.get("file_name_id")))
        line = location.get("line", "")
        return Source(_unquoted(file), int(line[:9])) if file and line.isdecimal() else None

    def _fields(self, table: str, row: str | None) -> dict[str, str]:
        return dict(_FIELD.findall(self._rows.get((table, row), "")))


def _unquoted(string: str) -> str:
    """XLA writes the bytes of other alphabets as octal escapes."""
    if "\\" not in string:
        return string[1:-1]
    escaped = string[1:-1].encode(errors="replace")
    return _ESCAPE.sub(_unescaped, escaped).decode(errors="replace")


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 8)]) if escape[1] else escape[2]
