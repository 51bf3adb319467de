"""Draws a graph with no cycle in rows, with its inputs above and its outputs at the bottom."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

from symtile.render.markup import Markup, svg, tag

_GAP, _MARGIN = 14, 9
_SWEEPS = 3

_Node = TypeVar("_Node")


@dataclass(eq=False)
class _Slot:
    """A node's place in a row, or that of an edge which passes through the row."""

    row: int
    width: int
    below: list[_Slot] = field(default_factory=list)
    above: list[_Slot] = field(default_factory=list)
    x: float = 0


def layered_svg(
    edges: Mapping[_Node, Sequence[_Node]],
    draw: Callable[[_Node], Markup],
    width: int,
    height: int,
    label: str,
) -> Markup:
    """`edges` has the operands of each node, users first. `draw` fills a box at the origin."""
    slots, paths = _route(edges, width)
    every = list(dict.fromkeys([*(slot for path in paths for slot in path), *slots.values()]))
    top, pitch = max(slot.row for slot in every), height + height // 2
    rows = [[slot for slot in every if slot.row == row] for row in range(top + 1)]
    for row in rows * _SWEEPS:  # an output follows its operands, which are placed after it
        _place(row)
    left = min(slot.x - slot.width / 2 for slot in every) - _MARGIN
    for slot in every:
        slot.x -= left

    def y_of(slot: _Slot) -> int:
        return (top - slot.row) * pitch + _MARGIN

    lines = [_edge([(slot.x, y_of(slot)) for slot in reversed(path)], height) for path in paths]
    boxes = [
        tag("g", draw(node), transform=f"translate({slot.x - width / 2:.0f} {y_of(slot)})")
        for node, slot in slots.items()
    ]
    right = max(slot.x + slot.width / 2 for slot in every) + _MARGIN
    return svg(right, top * pitch + height + 2 * _MARGIN, label, lines, boxes)


def _route(
    edges: Mapping[_Node, Sequence[_Node]], width: int
) -> tuple[dict[_Node, _Slot], list[list[_Slot]]]:
    """A slot for each node, and for each edge the slots from its user up to its operand."""
    slots = {node: _Slot(0, width) for node in edges}
    for node, operands in edges.items():
        for operand in operands:
            slots[operand].row = max(slots[operand].row, slots[node].row + 1)
    for node, operands in reversed(list(edges.items())):  # side branches rise to where they start
        if operands:
            slots[node].row = min(slots[operand].row for operand in operands) - 1
    passing: dict[tuple[_Node, int], _Slot] = {}  # edges from one operand run together
    paths = []
    for node, operands in edges.items():
        for operand in operands:
            rows = range(slots[node].row + 1, slots[operand].row)
            between = [passing.setdefault((operand, row), _Slot(row, 0)) for row in rows]
            paths.append([slots[node], *between, slots[operand]])
            for lower, upper in pairwise(paths[-1]):
                if lower not in upper.below:
                    upper.below.append(lower)
                    lower.above.append(upper)
    return slots, paths


def _place(row: list[_Slot]) -> None:
    """Puts each slot near the middle of those below it, or else of those above it."""
    wanted = {
        slot: statistics.fmean([x.x for x in slot.below or slot.above] or [0]) for slot in row
    }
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


def _edge(points: Sequence[tuple[float, int]], height: int) -> Markup:
    commands = [f"M{points[0][0]:.0f} {points[0][1]}"]
    for (x0, y0), (x1, y1) in pairwise(points):
        middle = (y0 + height + y1) // 2
        commands.append(f"V{y0 + height}C{x0:.0f} {middle} {x1:.0f} {middle} {x1:.0f} {y1}")
    return tag("path", d="".join(commands), class_="edge")
