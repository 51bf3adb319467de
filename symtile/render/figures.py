"""The report's drawings of a program: its graph, and the boxes that one tile reads."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from symtile.arguments import Shape
from symtile.kernel.blocks import Block
from symtile.render.markup import Markup, svg, tag

_MAX_DRAWN = 150
_DRAWN_IN_FULL = 40
_WIDTH, _HEIGHT = 184, 40
_ROW, _GAP, _MARGIN = 58, 14, 8
_CHARACTERS = 24
_LONGEST, _SHORTEST = 190, 36  # the sides of an array, in pixels
_MOST_LINES = 48

Edges = dict[Block, list[Block]]


# The graph, in rows, with the inputs above and the outputs at the bottom


@dataclass(eq=False)
class _Slot:
    """A block's place in a row, or that of an edge which passes through the row."""

    row: int
    width: int
    below: list[_Slot] = field(default_factory=list)
    x: float = 0


def drawn_edges(blocks: Sequence[Block]) -> tuple[Edges, str]:
    """The operands of each block to draw, users first, and a note on what is left out."""
    varying = [b for b in blocks if b.is_output or not b.node.value.is_constant]
    notes = ["Constants are left out."] if len(varying) < len(blocks) else []
    kept = set(varying)
    if len(varying) > _DRAWN_IN_FULL:
        kept = {b for b in varying if b.is_input or b.is_output or _changes_the_map(b)}
    if len(kept) > _MAX_DRAWN:
        return {}, f"The graph has {len(varying):,} nodes, too many to draw: pick one fusion."
    if len(kept) < len(varying):
        notes.append(f"Edges skip {len(varying) - len(kept):,} nodes that keep their user's map.")
    edges: Edges = {}
    for block in reversed(varying):
        drawn = []
        for operand in block.operands:  # one that is left out passes on its own operands
            drawn += [operand] if operand in kept else edges.get(operand, [])
        edges[block] = list(dict.fromkeys(drawn))
    return {block: edges[block] for block in varying if block in kept}, " ".join(notes)


def _changes_the_map(block: Block) -> bool:
    return any(
        x.node.access is not block.node.access and not x.node.value.is_constant
        for x in block.operands
    )


def graph_svg(edges: Edges, describe: Callable[[Block], tuple[str, int]]) -> Markup:
    """`describe` gives a block's tile as text, and the number of its map."""
    slots, paths = _route(edges)
    every = list(dict.fromkeys([*(slot for path in paths for slot in path), *slots.values()]))
    top = max(slot.row for slot in every)
    for row in range(top + 1):
        _place([slot for slot in every if slot.row == row])
    left = min(slot.x - slot.width / 2 for slot in every) - _MARGIN
    for slot in every:
        slot.x -= left

    def y_of(slot: _Slot) -> int:
        return (top - slot.row) * _ROW + _MARGIN

    lines = [_edge([(slot.x, y_of(slot)) for slot in reversed(path)]) for path in paths]
    boxes = [
        _graph_node(block, slot.x, y_of(slot), *describe(block)) for block, slot in slots.items()
    ]
    width = max(slot.x + slot.width / 2 for slot in every) + _MARGIN
    return svg(width, top * _ROW + _HEIGHT + 2 * _MARGIN, "the program's graph", lines, boxes)


def _route(edges: Edges) -> tuple[dict[Block, _Slot], list[list[_Slot]]]:
    """A slot for each block, and for each edge the slots from its user up to its operand."""
    slots = {block: _Slot(0, _WIDTH) for block in edges}
    for block, operands in edges.items():
        for operand in operands:
            slots[operand].row = max(slots[operand].row, slots[block].row + 1)
    passing: dict[tuple[Block, int], _Slot] = {}  # edges from one operand run together
    paths = []
    for block, operands in edges.items():
        for operand in operands:
            rows = range(slots[block].row + 1, slots[operand].row)
            between = [passing.setdefault((operand, row), _Slot(row, 0)) for row in rows]
            paths.append([slots[block], *between, slots[operand]])
            for lower, upper in pairwise(paths[-1]):
                if lower not in upper.below:
                    upper.below.append(lower)
    return slots, paths


def _place(row: list[_Slot]) -> None:
    """Puts each slot as near to the middle of those below it as its neighbours allow."""
    wanted = {slot: statistics.fmean([x.x for x in slot.below] or [0]) for slot in row}
    row.sort(key=wanted.__getitem__)
    packed, end = {}, 0.0
    for slot in row:
        packed[slot] = end + slot.width / 2
        end += slot.width + _GAP

    def shift(run: list[_Slot]) -> float:
        return statistics.fmean(wanted[slot] - packed[slot] for slot in run)

    # Neighbours that would overlap, each where it wants to be, move together as one run.
    runs: list[list[_Slot]] = []
    for slot in row:
        runs.append([slot])
        while len(runs) > 1 and shift(runs[-2]) > shift(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    for run in runs:
        offset = shift(run)
        for slot in run:
            slot.x = packed[slot] + offset


def _edge(points: Sequence[tuple[float, int]]) -> Markup:
    commands = [f"M{points[0][0]:.0f} {points[0][1]}"]
    for (x0, y0), (x1, y1) in pairwise(points):
        middle = (y0 + _HEIGHT + y1) // 2
        commands.append(f"V{y0 + _HEIGHT}C{x0:.0f} {middle} {x1:.0f} {middle} {x1:.0f} {y1}")
    return tag("path", d="".join(commands), class_="edge")


def _graph_node(block: Block, x: float, y: int, tile: str, number: int) -> Markup:
    value, label = block.node.value, f"M{number}"
    is_end = block.is_input or block.is_output
    name = _shortened(repr(value), _CHARACTERS - len(label) - 1)
    opcode = block.opcode if len(tile) + len(block.opcode) < _CHARACTERS else ""
    return tag(
        "g",
        tag("title", f"{value.instruction.label}\n{value.type}, tile {tile}\n{block.node.map}"),
        tag("rect", width=_WIDTH, height=_HEIGHT, rx=6, class_="end" if is_end else None),
        tag("text", name, x=8, y=16, class_="name"),
        tag("text", label, x=_WIDTH - 8, y=16, text_anchor="end", class_="faint"),
        tag("text", _shortened(tile, _CHARACTERS), x=8, y=32),
        tag("text", opcode, x=_WIDTH - 8, y=32, text_anchor="end", class_="faint"),
        transform=f"translate({x - _WIDTH / 2:.0f} {y})",
        class_=f"node {map_class(number)}",
    )


def map_class(number: int) -> str:
    """The class that colours what has map `number`."""
    return f"hue{number % 8}"


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 6]}…{text[-5:]}"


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
