"""The report's drawings of a program: its graph, and the boxes that one tile reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Container, Sequence

from symtile.arguments import Shape
from symtile.kernel.blocks import Block
from symtile.render.layered import layered_svg
from symtile.render.markup import Markup, svg, tag
from symtile.render.names import short_names

_MAX_DRAWN = 150
_DRAWN_IN_FULL = 40
_WIDTH, _HEIGHT = 184, 40
_CHARACTERS, _NAME_CHARACTERS = 24, 20
_LONGEST, _SHORTEST = 190, 36  # the sides of an array, in pixels
_MOST_LINES = 48

Edges = dict[Block, list[Block]]


# The graph


def drawn_edges(blocks: Sequence[Block], failing: Collection[Block]) -> tuple[Edges, str]:
    """The operands of each block to draw, users first, and a note on what is left out."""
    varying = [b for b in blocks if b.is_output or b in failing or not b.node.value.is_constant]
    notes = ["Constants are left out."] if len(varying) < len(blocks) else []
    kept = set(varying)
    if len(varying) > _DRAWN_IN_FULL:
        kept = {b for b in varying if b.is_input or b.is_output or _changes_the_map(b)}
        kept.update(failing)
    if len(kept) > _MAX_DRAWN:
        if not failing:
            return {}, f"The graph has {len(varying):,} nodes, too many to draw: pick one fusion."
        near = _neighbourhood(varying, failing)
        note = f"Of {len(varying):,} nodes, only those near the failure are drawn."
        return {b: [x for x in b.operands if x in near] for b in varying if b in near}, note
    if len(kept) < len(varying):
        notes.append(f"Edges skip {len(varying) - len(kept):,} nodes that keep their user's map.")
    edges: Edges = {}
    for block in reversed(varying):
        drawn = []
        for operand in block.operands:  # one that is left out passes on its own operands
            drawn += [operand] if operand in kept else edges.get(operand, [])
        edges[block] = list(dict.fromkeys(drawn))
    return {block: edges[block] for block in varying if block in kept}, " ".join(notes)


def _neighbourhood(blocks: Sequence[Block], centre: Collection[Block]) -> set[Block]:
    """The `blocks` that are fewest edges away from `centre`, as many as are drawn in full."""
    neighbours: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for operand in filter(neighbours.__contains__, block.operands):
            neighbours[block].append(operand)
            neighbours[operand].append(block)
    near = list(centre)[:_DRAWN_IN_FULL]
    for block in near:  # it grows as it is read, which makes a breadth-first search
        unseen = [x for x in dict.fromkeys(neighbours[block]) if x not in near]
        near += unseen[: _DRAWN_IN_FULL - len(near)]
    return set(near)


def _changes_the_map(block: Block) -> bool:
    return any(
        x.node.access is not block.node.access and not x.node.value.is_constant
        for x in block.operands
    )


def graph_svg(
    edges: Edges, describe: Callable[[Block], tuple[str, int]], failing: Container[Block]
) -> Markup:
    """`describe` gives a block's tile as text, and the number of its map."""
    names = short_names((repr(block.node.value) for block in edges), _NAME_CHARACTERS)

    def draw(block: Block) -> Markup:
        return _graph_node(block, names[repr(block.node.value)], *describe(block), block in failing)

    return layered_svg(edges, draw, _WIDTH, _HEIGHT, "the program's graph")


def _graph_node(block: Block, name: str, tile: str, number: int, is_failing: bool) -> Markup:
    value = block.node.value
    outline = "failing" if is_failing else "end" if block.is_input or block.is_output else None
    opcode = block.opcode if len(tile) + len(block.opcode) < _CHARACTERS else ""
    return tag(
        "g",
        tag("title", f"{value.instruction.label}\n{value.type}, tile {tile}\n{block.node.map}"),
        tag("rect", width=_WIDTH, height=_HEIGHT, rx=6, class_=outline),
        tag("text", name, x=8, y=16, class_="name"),
        tag("text", f"M{number}", x=_WIDTH - 8, y=16, text_anchor="end", class_="faint"),
        tag("text", short_names([tile], _CHARACTERS)[tile], x=8, y=32),
        tag("text", opcode, x=_WIDTH - 8, y=32, text_anchor="end", class_="faint"),
        _failure_badge() if is_failing else None,
        class_=f"node {map_class(number)}",
    )


def _failure_badge() -> Markup:
    """A sign on a node's corner, so that colour alone need not mark it."""
    return tag("g", tag("circle", r=7.5), tag("text", "!", y=4), class_="badge")


def map_class(number: int) -> str:
    """The class that colours what has map `number`."""
    return f"hue{number % 8}"


# The boxes of one tile


def boxes_figure(blocks: Sequence[Block], sizes: Shape, index: Shape) -> Markup:
    """For each block, the last two axes of its array, with the box of tile `index` to scale."""
    return tag("div", [_box_in_array(block, sizes, index) for block in blocks], class_="boxes")


def _box_in_array(block: Block, sizes: Shape, index: Shape) -> Markup:
    node = block.node
    runtime = [v.lower for v in node.map.runtime]
    box = node.tile.at(sizes, index, runtime)
    is_read = not node.tile.mask(sizes, index, runtime).is_known_empty
    # An array with under two axes is drawn as one row.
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
    """Where tiles of `size` meet along an axis, in pixels; nowhere if they are too many to see."""
    is_legible = extent <= size * min(_MOST_LINES, length // 4)
    return [start / extent * length for start in range(size, extent, size)] if is_legible else []
