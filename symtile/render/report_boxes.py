"""Draws one tile's boxes within their arrays, to scale along each axis."""

import math
from collections.abc import Sequence

from symtile.arguments import Shape
from symtile.kernel.blocks import Block
from symtile.render.markup import Markup, svg, tag

_LONGEST, _SHORTEST = 190, 36
_MOST_LINES = 48


def boxes_figure(blocks: Sequence[Block], sizes: Shape, index: Shape) -> Markup:
    """A panel for each block: the last two axes of its array, with the box of tile `index`."""
    return tag("div", [_panel(block, sizes, index) for block in blocks], class_="boxes")


def _panel(block: Block, sizes: Shape, index: Shape) -> Markup:
    node = block.node
    runtime = [v.lower for v in node.map.runtime]
    box = node.tile.at(sizes, index, runtime)
    is_read = not node.tile.mask(sizes, index, runtime).is_known_empty
    rows, columns = (1, 1, *block.shape)[-2:]
    down, across = (range(1), range(1), *box.axes)[-2:]
    # Square roots keep a thin array visible.
    height, width = (
        max(_SHORTEST, round(_LONGEST * math.sqrt(n / max(rows, columns)))) for n in (rows, columns)
    )
    parts = [tag("rect", width=width, height=height, class_="array")]
    if is_read:
        (y, tall), (x, wide) = _scaled(down, rows, height), _scaled(across, columns, width)
        parts.append(tag("rect", x=x, y=y, width=wide, height=tall, class_="valid"))
    if block.is_output:
        tile_rows, tile_columns = (1, 1, *box.sizes)[-2:]
        lines = [f"M0 {y:.1f}H{width}" for y in _cuts(tile_rows, rows, height)]
        lines += [f"M{x:.1f} 0V{height}" for x in _cuts(tile_columns, columns, width)]
        parts.append(tag("path", d="".join(lines), class_="cuts"))
    role = "output" if block.is_output else "input"
    return tag(
        "div",
        tag("code", tag("b", node.value), f" {node.value.type}"),
        tag("code", f"{role} {box}" if is_read else "not read by this tile", class_="note"),
        svg(width, height, f"the box in {node.value}", parts),
    )


def _scaled(axis: range, extent: int, length: int) -> tuple[float, float]:
    """Where the part of `axis` that lies in the array starts, and its length, in pixels."""
    first, last = max(min(axis[0], axis[-1]), 0), min(max(axis[0], axis[-1]), extent - 1)
    span = max(2, (last + 1 - first) / extent * length)
    return round(min(first / extent * length, length - span), 1), round(span, 1)


def _cuts(size: int, extent: int, length: int) -> list[float]:
    is_legible = extent <= size * min(_MOST_LINES, length // 4)
    return [start / extent * length for start in range(size, extent, size)] if is_legible else []
