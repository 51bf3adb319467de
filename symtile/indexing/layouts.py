"""Rules between logical indices and places in memory, for XLA's tiled layouts."""

import math
import re
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from symtile.affine import IndexingMap
from symtile.arguments import Ints, Shape, as_int, as_ints, as_permutation, as_shape
from symtile.errors import ArgumentError, LimitError, ParseError, UnsupportedError
from symtile.indexing.common import as_list
from symtile.indexing.movement import reshape, transpose
from symtile.indexing.packing import pack, packed_shape, unpack
from symtile.indexing.shapes import placed

MAX_TILINGS = 16

_MERGE = -1
_NUMBER = r"\d{1,18}"
_TILE = rf"\((?:(?:{_NUMBER}|\*),)*+(?:{_NUMBER}|\*)\)"
_OTHER_PART = r"(?![TLE]\()(?:[A-Z]++|[#*])(?:\((?:[^()]|\([^()]*+\))*+\))++"
_PART = re.compile(
    rf"T(?P<tiles>(?:{_TILE})++)|L\((?P<alignment>{_NUMBER})\)|E\((?P<bits>{_NUMBER})\)"
    # A memory space, dense axes and the types of sparse indices do not move an element.
    rf"|S\(\d++\)|D\(D(?:,D)*+\)|[#*]\(\w++\)|(?P<other>{_OTHER_PART})",
    re.ASCII,
)
_ORDER = re.compile(rf"^((?:{_NUMBER}(?:,{_NUMBER})*+)?):?", re.ASCII)


class Layout(NamedTuple):
    """How an array lies in memory: the order of its axes, and then each tiling in turn.

    A tile covers the minor-most axes. An entry of -1, XLA's `*`, merges its axis into the next.
    `element_bits` is XLA's `E(n)`. `tail_alignment`, its `L(n)`, pads the end of the buffer to a
    multiple of that many elements. `unsupported` is the text of any other part that may move
    elements, such as `SC(0:8)`; the rules refuse a layout that has one.

    The rules also take a layout as XLA's text, such as `"{1,0:T(8,128)(2,1)}"` or `"T(8,128)"`,
    as a bare minor-to-major order, or as None for row-major.
    """

    minor_to_major: tuple[int, ...]
    tiles: tuple[tuple[int, ...], ...] = ()
    element_bits: int | None = None
    tail_alignment: int = 1
    unsupported: str = ""

    @staticmethod
    def row_major(rank: int) -> "Layout":
        return Layout(tuple(reversed(range(rank))))

    def with_tail_as_tile(self) -> "Layout":
        """The same places, with `L(n)` written as a last tile over all axes merged."""
        if self.tail_alignment == 1:
            return self
        rank = len(self.minor_to_major)
        for tile in self.tiles:
            rank = max(rank, len(tile)) + len(tile) - 2 * tile.count(_MERGE)
        tail = (_MERGE,) * (rank - 1) + (self.tail_alignment,)
        return self._replace(tiles=(*self.tiles, tail), tail_alignment=1)

    def __str__(self) -> str:
        def listed(numbers: tuple[int, ...]) -> str:
            return ",".join("*" if n == _MERGE else str(n) for n in numbers)

        details = "".join(f"({listed(tile)})" for tile in self.tiles)
        details = f"T{details}" if details else ""
        details += f"L({self.tail_alignment})" if self.tail_alignment != 1 else ""
        details += f"E({self.element_bits})" if self.element_bits else ""
        details += self.unsupported
        return f"{{{listed(self.minor_to_major)}{':' if details else ''}{details}}}"


LayoutLike = Layout | str | Ints | None
_LazyMap = Callable[[], IndexingMap]  # since `physical_shape` needs no map


def physical_shape(shape: Ints, layout: LayoutLike) -> Shape:
    """The shape of the row-major buffer, padding included.

    >>> physical_shape((20, 256), "T(8,128)(2,1)")
    (3, 2, 4, 128, 2, 1)
    """
    return _PhysicalArray(shape, layout).shape


def to_physical(shape: Ints, layout: LayoutLike) -> IndexingMap:
    """From a logical index to its offset in the buffer, in elements.

    >>> print(to_physical((4, 6), "{0,1}"))
    (d0, d1) -> (d0 + d1 * 4), domain: d0 in [0, 3], d1 in [0, 5]
    """
    buffer = _PhysicalArray(shape, layout)
    buffer.reshape((math.prod(buffer.shape),))
    return _chain(buffer.forward, buffer.shape)


def from_physical(shape: Ints, layout: LayoutLike) -> IndexingMap:
    """From an offset in the buffer to the logical index. Padding lies outside the domain.

    >>> print(from_physical((4, 6), "{0,1}"))
    (d0) -> (d0 mod 4, d0 floordiv 4), domain: d0 in [0, 23]
    """
    buffer = _PhysicalArray(shape, layout)
    buffer.reshape((math.prod(buffer.shape),))
    return _chain(buffer.backward, buffer.shape)


def bitcast(
    shape: Ints, out_shape: Ints, layout: LayoutLike = None, out_layout: LayoutLike = None
) -> IndexingMap:
    """Both arrays are the same buffer. The operand's padding lies outside the domain.

    >>> print(bitcast((4, 6), (6, 4), "{1,0}", "{0,1}"))
    (d0, d1) -> (d1, d0), domain: d0 in [0, 5], d1 in [0, 3]
    """
    source, target = _PhysicalArray(shape, layout), _PhysicalArray(out_shape, out_layout)
    if math.prod(source.shape) != math.prod(target.shape):
        raise ArgumentError(
            "the two sides of a bitcast must fill the same memory",
            cause=f"their buffers have the shapes {source.shape} and {target.shape}",
        )
    target.reshape(source.shape)
    return _chain(target.forward + source.backward, source.shape)


class _PhysicalArray:
    """The shape of an array in memory, with the maps that lead there `forward`, and `backward`."""

    def __init__(self, shape: Ints, layout: LayoutLike) -> None:
        self.shape = as_shape(shape)
        self.forward: list[_LazyMap] = []
        self.backward: list[_LazyMap] = []
        layout = as_layout(layout, len(self.shape))
        self.transpose(layout.minor_to_major[::-1])
        for tile in layout.with_tail_as_tile().tiles:
            self.reshape(_merged(self.shape, tile))
            self.pack([size for size in tile if size != _MERGE])

    def transpose(self, order: tuple[int, ...]) -> None:
        if list(order) != sorted(order):
            old, new = self.shape, tuple([self.shape[axis] for axis in order])
            back = placed(order, range(len(order)))
            self._add(new, partial(transpose, new, back), partial(transpose, old, order))

    def reshape(self, new: Shape) -> None:
        if new != (old := self.shape):
            self._add(new, partial(reshape, new, old), partial(reshape, old, new))

    def pack(self, tile: list[int]) -> None:
        old = self.shape
        self._add(packed_shape(old, tile), partial(unpack, old, tile), partial(pack, old, tile))

    def _add(self, shape: Shape, forward: _LazyMap, backward: _LazyMap) -> None:
        self.shape = shape
        self.forward.append(forward)
        self.backward.insert(0, backward)


def _chain(steps: list[_LazyMap], shape: Shape) -> IndexingMap:
    """The maps one after another. With none, the identity on `shape`."""
    maps = [step() for step in steps]
    return reduce(IndexingMap.then, maps) if maps else IndexingMap.identity(shape)


def _merged(shape: Shape, tile: tuple[int, ...]) -> Shape:
    """`shape` with at least the rank of `tile`, and each axis under a `*` merged into the next."""
    shape = (1,) * (len(tile) - len(shape)) + shape
    untiled = len(shape) - len(tile)
    merged, carried = list(shape[:untiled]), 1
    for extent, size in zip(shape[untiled:], tile, strict=True):
        carried *= extent
        if size != _MERGE:
            merged.append(carried)
            carried = 1
    return tuple(merged)


def as_layout(layout: LayoutLike, rank: int) -> Layout:
    """`layout` as a checked `Layout` for an array of `rank`.

    >>> print(as_layout("T(*, 128) E(4)", 2))
    {1,0:T(*,128)E(4)}
    """
    if isinstance(layout, str):
        checked = parse_layout(layout, rank)
    elif isinstance(layout, Layout | None):
        checked = _checked(layout or Layout.row_major(rank), rank)
    else:
        checked = _checked(Layout(as_ints(layout, "layout")), rank)
    if checked.unsupported:
        raise UnsupportedError(
            f"symtile cannot place the elements of a layout with {checked.unsupported!r:.60}",
            fix="leave that part out; T(...), L(n), E(n) and S(n) are understood",
        )
    return checked


def parse_layout(text: str, rank: int) -> Layout:
    """Reads XLA's text for a layout. The braces may be left out, and so may a row-major order.

    >>> print(parse_layout("T(8,128)L(1024)S(1)", 2))
    {1,0:T(8,128)L(1024)}
    """
    inner = "".join(text.split()).removeprefix("{").removesuffix("}")
    _, order, details = _ORDER.split(inner, maxsplit=1)
    parts = {"other": ""}
    position = 0
    while position < len(details):
        part = _PART.match(details, position)
        name = part and part.lastgroup
        if part is None or (name in parts and name != "other"):
            fix = "write one like {1,0:T(8,128)(2,1)}"
            raise ParseError(f"{text!r:.60} is not a layout", fix=fix)
        if name:
            parts[name] = parts.get(name, "") + part[name]
        position = part.end()
    tiles = re.findall(r"\((.*?)\)", parts.get("tiles", "").replace("*", str(_MERGE)))
    layout = Layout(
        _numbers(order) if order else Layout.row_major(rank).minor_to_major,
        tuple(map(_numbers, tiles)),
        int(parts.get("bits", 0)),
        int(parts.get("alignment", 1)),
        parts["other"],
    )
    return _checked(layout, rank)


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def _checked(layout: Layout, rank: int) -> Layout:
    tiles = tuple([as_ints(tile, "each tile") for tile in as_list(layout.tiles, "tiles")])
    if len(tiles) > MAX_TILINGS:
        raise LimitError(f"a layout may nest {MAX_TILINGS} tilings, not {len(tiles)}")
    for tile in tiles:
        if not tile or tile[-1] == _MERGE or any(size < 1 and size != _MERGE for size in tile):
            raise ArgumentError(
                f"{tile} is not a tile", fix="use sizes of 1 or more, or -1 before the last one"
            )
    bits = layout.element_bits
    return Layout(
        as_permutation(layout.minor_to_major, "the layout's minor_to_major", rank),
        tiles,
        as_int(bits, "element_bits", minimum=1) if bits else None,
        as_int(layout.tail_alignment, "the tail alignment L(n)", minimum=1),
        layout.unsupported,
    )
