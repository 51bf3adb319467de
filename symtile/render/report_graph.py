"""Draws a program as a layered graph, with its inputs above and its output at the bottom."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from symtile.kernel.blocks import Block
from symtile.render.markup import Markup, svg, tag

MAX_DRAWN = 150

_DRAWN_IN_FULL = 40
_WIDTH, _HEIGHT = 184, 40
_ROW, _GAP, _MARGIN = 58, 14, 8
_CHARACTERS = 24

Edges = dict[Block, list[Block]]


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
    notes = ["Constants are left out."] * (len(varying) < len(blocks))
    kept = set(varying)
    if len(varying) > _DRAWN_IN_FULL:
        kept = {b for b in varying if b.is_input or b.is_output or _changes_the_map(b)}
    if len(kept) > MAX_DRAWN:
        return {}, f"The graph has {len(varying):,} nodes, too many to draw: pick one fusion."
    if len(kept) < len(varying):
        notes.append(f"Edges skip {len(varying) - len(kept):,} nodes that keep their user's map.")
    edges: Edges = {}
    for block in reversed(varying):
        operands = ([x] if x in kept else edges.get(x, []) for x in block.operands)
        edges[block] = list(dict.fromkeys(x for found in operands for x in found))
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
    for row in range(1, top + 1):
        _place([slot for slot in every if slot.row == row])
    left = min(slot.x - slot.width / 2 for slot in every) - _MARGIN
    for slot in every:
        slot.x -= left

    def y_of(slot: _Slot) -> int:
        return (top - slot.row) * _ROW + _MARGIN

    lines = [_edge([(slot.x, y_of(slot)) for slot in reversed(path)]) for path in paths]
    boxes = [_box(block, slot.x, y_of(slot), *describe(block)) for block, slot in slots.items()]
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
                upper.below += [lower] * (lower not in upper.below)
    return slots, paths


def _place(row: list[_Slot]) -> None:
    """Puts each slot as near to the middle of those below it as its neighbours allow."""
    wanted = {slot: statistics.fmean(below.x for below in slot.below) for slot in row}
    row.sort(key=wanted.__getitem__)
    packed, end = {}, 0.0
    for slot in row:
        packed[slot] = end + slot.width / 2
        end += slot.width + _GAP

    def shift(run: list[_Slot]) -> float:
        return statistics.fmean(wanted[slot] - packed[slot] for slot in run)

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


def _box(block: Block, x: float, y: int, tile: str, number: int) -> Markup:
    value, label = block.node.value, f"M{number}"
    is_end = block.is_input or block.is_output
    name = _shortened(repr(value), _CHARACTERS - len(label) - 1)
    has_room = len(tile) + len(block.opcode) < _CHARACTERS
    return tag(
        "g",
        tag("title", f"{value.instruction.label}\n{value.type}, tile {tile}\n{block.node.map}"),
        tag("rect", width=_WIDTH, height=_HEIGHT, rx=6, class_="end" if is_end else None),
        tag("text", name, x=8, y=16, class_="name"),
        tag("text", label, x=_WIDTH - 8, y=16, text_anchor="end", class_="faint"),
        tag("text", _shortened(tile, _CHARACTERS), x=8, y=32),
        tag("text", block.opcode * has_room, x=_WIDTH - 8, y=32, text_anchor="end", class_="faint"),
        transform=f"translate({x - _WIDTH / 2:.0f} {y})",
        class_=f"node {map_class(number)}",
    )


def map_class(number: int) -> str:
    """The class that colours what has map `number`."""
    return f"hue{number % 8}"


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 6]}…{text[-5:]}"
