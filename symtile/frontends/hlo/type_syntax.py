"""Reads types, such as `(bf16[8,128]{1,0:T(8,128)(2,1)}, s32[])`."""

import re

from symtile.caches import bounded_cache
from symtile.dtypes import ELEMENTS
from symtile.errors import ArgumentError
from symtile.frontends.hlo.scanner import Scanner, token
from symtile.graph.types import MAX_NESTING, UNBOUNDED, ArrayType, TupleType, Type
from symtile.indexing.layouts import parse_layout

# A brace after the shape opens a layout, unless it opens a computation's body or a literal.
ARRAY_TYPE = r"\w++\s*+\[[^\[\]]*+\](?:\s*+\{[\d,\s]*+(?::(?:[^{}]|\{[^{}]*+\})*+)?\})?"
_ARRAY_TYPE = token(f"({ARRAY_TYPE})")
_LISTED_ARRAY = token(f"({ARRAY_TYPE}) ([,)])")
_OPEN, _SEPARATOR, _CLOSE = token(r"\("), token("([,)])"), token(r"\)")
BUFFER = token(r"b \(")
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_PLAIN_EXTENTS = re.compile(r"[0-9]{1,19}+(?:,[0-9]{1,19}+)*+")
_layout = bounded_cache(4096)(parse_layout)


class TypeReader:
    """Reads the types of one text. Each spelling of a type is read only once.

    `notes` tells the user of the first type that has an axis `<=n`.
    """

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self.known: dict[str, Type] = {}
        self.notes: tuple[str, ...] = ()

    def read(self, depth: int = 0) -> Type:
        scanner = self._scanner
        if found := scanner.take(_ARRAY_TYPE):
            return self.array_at(found, 1)
        if scanner.take(BUFFER):
            # A buffer is an array that custom calls may change in place.
            array = self.array_at(scanner.expect(_ARRAY_TYPE, "the array type of a buffer"), 1)
            scanner.expect(_CLOSE, "')'")
            return array
        return TupleType(self.items(depth))

    def items(self, depth: int = 0) -> tuple[Type, ...]:
        """The types in a pair of parentheses."""
        scanner = self._scanner
        scanner.expect(_OPEN, "a type, such as f32[8,128]")
        if depth >= MAX_NESTING:
            raise scanner.too_deep()
        items: list[Type] = []
        while found := scanner.take(_LISTED_ARRAY):
            items.append(self.array_at(found, 1))
            if found[2] == ")":
                return tuple(items)
        if not items and scanner.take(_CLOSE):
            return ()
        while True:
            items.append(self.read(depth + 1))
            if scanner.expect(_SEPARATOR, "',' or ')' in a tuple type")[1] == ")":
                return tuple(items)

    def recurring(self) -> Type:
        """`read`, for a loop's long tuple type, which is written again at each use."""
        scanner = self._scanner
        start = scanner.position
        if not scanner.take(_OPEN):
            return self.read()
        scanner.close_bracket()
        text = scanner.text[start : scanner.position]
        if text not in self.known:
            scanner.position = start
            self.known[text] = self.read()
        return self.known[text]

    def array_at(self, found: re.Match[str], group: int | str) -> Type:
        """The type in a group that matched ARRAY_TYPE."""
        text = found[group]
        array = self.known.get(text)
        if array is None:
            try:
                array = self.known[text] = _array_type(text)
            except ArgumentError as error:
                position = found.start(group)
                raise self._scanner.error(error.message, position, fix=error.fix) from None
            if "<=" in text and array != UNBOUNDED and not self.notes:
                written = "".join(text.partition("{")[0].split())
                self.notes = (f"each axis <=n counts as its bound n, so {written} is {array}",)
        return array


@bounded_cache(4096)
def integer(text: str) -> int:
    digits = text.strip()
    if not _INTEGER.fullmatch(digits):
        raise ArgumentError(f"expected an integer, not {digits!r:.40}")
    return int(digits)


def integers(text: str, separator: str = ",") -> tuple[int, ...]:
    return tuple(map(integer, text.split(separator))) if text.strip() else ()


def _array_type(text: str) -> ArrayType:
    element, _, rest = "".join(text.split()).partition("[")
    extents, _, layout = rest.partition("]")
    if element not in ELEMENTS:
        raise ArgumentError(f"{element!r:.40} is not an element type", fix="use one such as f32")
    if _PLAIN_EXTENTS.fullmatch(extents):
        shape = tuple(map(int, extents.split(",")))
    else:
        shape = integers(extents.replace("?", "0").replace("<=", ""))
        if "?" in extents:
            return UNBOUNDED
        if min(shape, default=0) < 0:
            raise ArgumentError("an axis has a negative size")
    if not layout:
        return ArrayType(element, shape)
    if shape and not layout[1].isdigit():
        raise ArgumentError(f"the layout {layout:.80} must list each of {len(shape)} axes once")
    return ArrayType(element, shape, _layout(layout, len(shape)))
