"""Chooses how a Triton kernel is launched: the order of its programs, its warps and its stages."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symtile.affine import Var
from symtile.backends.triton.elements import width_of
from symtile.backends.triton.lanes import is_matmul, volume
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body

BAND = 8
"""The rows of tiles that programs go through together."""

_ELEMENTS_OF_A_WARP = 1024
_RESULTS_FOR_EIGHT_WARPS = 128 * 128
_SHARED_BYTES = 99 * 1024
"""What a program can have on every NVIDIA device since sm_80."""
_SHARED_BYTES_ON_AMD = 64 * 1024
_MOST_STAGES, _MOST_STAGES_ON_AMD = 3, 2


class Launch(NamedTuple):
    """`order` has the counters of the grid, the slowest first, and `descending` those that fall.

    If it `is_banded`, the last two go through their grid in bands, as a matmul's should. There are
    `stages` for NVIDIA and for AMD only if some loop has a dot, as Triton pipelines no other.
    """

    order: list[Var]
    descending: set[Var]
    is_banded: bool
    warps: int
    stages: tuple[int, int] | None


def launch_of(body: Body) -> Launch:
    statements = list(ir.all_statements(body.statements))
    loops = [x for x in statements if isinstance(x, ir.ForLoop)]
    order, is_banded = [axis.counter for axis in body.grid if axis.counter], False
    if any(isinstance(x, ir.DotLanes) for x in statements):
        order, is_banded = _order_for_reuse(order, list(_loads(body.statements, 1)))
    # Programs with more steps start first, so that no long one is left to run alone at the end.
    descending = {v for v in order for loop in loops if _lengthens(loop, v)}
    return Launch(order, descending, is_banded, _warps(statements), _stages(loops))


def _order_for_reuse(
    counters: list[Var], loads: Sequence[tuple[ir.Load, int]]
) -> tuple[list[Var], bool]:
    """Programs that follow each other should load the same tiles, which then come from L2."""

    def shared(along: Var, changed_by: Sequence[Var]) -> int:
        return sum(
            size
            for load, size in loads
            if along not in load.counters and not load.counters.isdisjoint(changed_by)
        )

    def shared_both_ways(pair: tuple[Var, Var]) -> int:
        return min(shared(pair[0], pair), shared(pair[1], pair))

    order = sorted(counters, key=lambda v: shared(v, counters))
    pairs = list(filter(shared_both_ways, itertools.combinations(counters, 2)))
    if not pairs:
        return order, False
    rows, columns = pair = max(pairs, key=shared_both_ways)
    others = [v for v in order if v not in pair]
    if rows.extent <= BAND:  # one band has them all
        return [*others, columns, rows], False
    return [*others, rows, columns], columns.extent > BAND and rows.extent * columns.extent < 2**31


def _lengthens(loop: ir.ForLoop, counter: Var) -> bool:
    """Whether the loop has more steps for the last value of `counter` than for the first."""
    for start, stop in loop.ranges.values():
        first, last = ((stop - start).substitute({counter: end}) for end in counter.bounds)
        if last.lower > 2 * first.upper:
            return True
    return False


def _loads(statements: list[ir.Statement], repeats: int) -> Iterator[tuple[ir.Load, int]]:
    """Each load, with the bytes that it reads in one program."""
    for statement in statements:
        if isinstance(statement, ir.ForLoop):
            steps = math.prod(v.extent for v in statement.steps)
            yield from _loads(statement.body, repeats * steps)
        elif isinstance(statement, ir.Load):
            yield statement, repeats * _bytes(statement)


def _bytes(op: ir.Op) -> int:
    return volume(op.lanes) * width_of(op)


def _warps(statements: Sequence[ir.Statement]) -> int:
    """Enough for the results of the dots, or else for the largest tile, to fit in registers."""
    operations = [x for x in statements if isinstance(x, ir.Op)]
    if dots := [x for x in operations if is_matmul(x)]:
        # Without tensor cores, which float32 has not, the operands take registers too.
        weights = (4 if x.operands[0].element in ("f32", "f64") else 1 for x in dots)
        held = sum(weight * volume(x.lanes) for weight, x in zip(weights, dots, strict=True))
        return 4 if held < _RESULTS_FOR_EIGHT_WARPS else 8
    tiles = [x.lanes for x in statements if not isinstance(x, ir.ForLoop)]
    tiles += [x.lanes + x.reduced for x in operations if isinstance(x, ir.DotLanes)]
    return min(max(max(map(volume, tiles), default=1) // _ELEMENTS_OF_A_WARP, 4), 16)


def _stages(loops: Sequence[ir.ForLoop]) -> tuple[int, int] | None:
    """As many as fit. Each stage but one holds a step's loads, beside the operands that stay."""
    needs = []
    for loop in loops:
        if dots := [x for x in loop.body if isinstance(x, ir.Op) and is_matmul(x)]:
            factors = {x for dot in dots for x in dot.operands[:2] if x not in loop.body}
            step = sum(_bytes(x) for x in loop.body if isinstance(x, ir.Load))
            needs.append((sum(map(_bytes, factors)), max(step, 1)))

    def fitting(limit: int, most: int) -> int:
        return min(most, *(1 + max(limit - kept, 0) // step for kept, step in needs))

    if not needs:
        return None
    return fitting(_SHARED_BYTES, _MOST_STAGES), fitting(_SHARED_BYTES_ON_AMD, _MOST_STAGES_ON_AMD)
