"""Chooses how a Triton kernel is launched: the order of its programs, its warps and its stages."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from symtile.affine import Var
from symtile.backends.triton.body import padded
from symtile.dtypes import ELEMENTS
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body

_ELEMENTS_OF_A_WARP = 1024
_ACCUMULATORS_OF_A_WARP = 4096
_SHARED_BYTES = 96 * 1024
"""What the stages may take together, which leaves room on every recent NVIDIA device."""
_MOST_STAGES = 3


class Launch(NamedTuple):
    """`order` has the counters of the grid, the slowest first.

    If it `is_grouped`, the last two go through their grid in bands, as a matmul's should.
    """

    order: list[Var]
    is_grouped: bool
    warps: int
    stages: int


def launch_of(body: Body) -> Launch:
    """Programs that follow each other should load the same tiles, which then come from L2."""
    loads = list(_loads(body.statements, 1))
    counters = [axis.counter for axis in body.grid if axis.counter]

    def shared_along(counter: Var) -> int:
        return sum(size for load, size in loads if counter not in load.counters and load.counters)

    has_dot = any(isinstance(x, ir.DotLanes) for x in ir.all_statements(body.statements))
    order = sorted(counters, key=shared_along) if has_dot else counters
    is_grouped = has_dot and len(order) > 1 and all(map(shared_along, order[-2:]))
    if is_grouped:
        order[-2:] = sorted(order[-2:], key=counters.index)
    return Launch(order, is_grouped, _warps(body), _stages(body))


def _loads(statements: list[ir.Statement], repeats: int) -> Iterator[tuple[ir.Load, int]]:
    """Each load, with the bytes that it reads in one program."""
    for statement in statements:
        if isinstance(statement, ir.ForLoop):
            yield from _loads(
                statement.body, repeats * math.prod(v.extent for v in statement.steps)
            )
        elif isinstance(statement, ir.Load):
            yield statement, repeats * _bytes(statement)


def _elements(lanes: ir.Lanes) -> int:
    return math.prod(padded(lane.extent) for lane in lanes)


def _bytes(op: ir.Op) -> int:
    return _elements(op.lanes) * max(ELEMENTS[op.element].bits // 8, 1)


def _warps(body: Body) -> int:
    statements = list(ir.all_statements(body.statements))
    if products := sum(_elements(x.lanes) for x in statements if isinstance(x, ir.DotLanes)):
        return 4 if products <= 4 * _ACCUMULATORS_OF_A_WARP else 8
    tiles = (_elements(x.lanes) for x in statements if not isinstance(x, ir.ForLoop))
    return min(max(max(tiles, default=1) // _ELEMENTS_OF_A_WARP, 4), 16)


def _stages(body: Body) -> int:
    loops = [x for x in ir.all_statements(body.statements) if isinstance(x, ir.ForLoop)]
    steps = [sum(_bytes(x) for x in loop.body if isinstance(x, ir.Load)) for loop in loops]
    return min(max(_SHARED_BYTES // max([1, *steps]), 1), _MOST_STAGES)
