"""An estimate of the registers that a thread of a Triton kernel takes.

The assembler streams elementwise arithmetic, so tiles count only where it cannot: at loads,
stores, reductions, dots and the ends of loops. Moment `2 * n` is just before statement `n`, and
`2 * n + 1` is just after it. What is counted there is weighed by `gpu_register_weights`.
"""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.gpu_dots import uses_tensor_cores
from symtile.tuning.devices.gpu_placement import DotOperand, Placement, width_of
from symtile.tuning.devices.gpu_register_weights import WEIGHTS
from symtile.tuning.devices.gpu_shared_memory import stays_in_shared_memory
from symtile.tuning.devices.gpu_timeline import Lifetime, peak_use
from symtile.tuning.devices.model import MemoryItem, MemoryUse


class RegisterCount(NamedTuple):
    """A thread holds `amount` of a `kind` in `WEIGHTS` from moment `first` to `last`."""

    kind: str
    value: Value | None
    amount: Figures
    first: int
    last: int


def registers(p: Placement) -> MemoryUse:
    """What a thread needs. Where there is room, the assembler takes more, to load ahead."""
    capacity = np.minimum(p.gpu.registers, p.gpu.registers_per_core // p.threads)
    counts = list(register_counts(p))
    weights = [WEIGHTS[x.kind] for x in counts]
    lifetimes = [
        Lifetime(MemoryItem(x.value, weight.what, x.amount), x.first, x.last)
        for x, weight in zip(counts, weights, strict=True)
    ]
    needed, used = (
        peak_use("registers", capacity, lifetimes, factors)
        for factors in ([x.needed for x in weights], [x.used for x in weights])
    )
    amount = np.where(needed.amount > capacity, needed.amount, np.minimum(used.amount, capacity))
    share = amount / needed.amount
    items = [item._replace(amount=item.amount * share) for item in needed.items]
    return needed._replace(amount=amount, items=items)


def register_counts(p: Placement) -> Iterator[RegisterCount]:
    timeline = p.timeline
    yield RegisterCount("base", None, 1, 0, 2 * timeline.length)
    yield RegisterCount("base dot", None, bool(p.dots), 0, 2 * timeline.length)
    for x in timeline.number:
        if isinstance(x, ir.ForLoop):
            yield from _accumulators(p, x)
        if isinstance(x, ir.Load | ir.Store):
            yield from _addresses(p, x)
        if isinstance(x, ir.DotLanes) and not p.shapes[x].is_matmul.all():
            held = p.layouts.held(p.product_layout(x), x.lanes + x.reduced) * ~p.shapes[x].is_matmul
            yield RegisterCount("products", x.origin, held, *[2 * timeline.number[x]] * 2)
        if isinstance(x, ir.Op) and x.lanes:
            yield from _tile(p, x)
    for operand in p.operands:
        yield from _operand(p, operand)


def _accumulators(p: Placement, loop: ir.ForLoop) -> Iterator[RegisterCount]:
    timeline = p.timeline
    for x in loop.accumulators:
        first = 2 * timeline.number[loop] + 1
        last = 2 * timeline.last_use(x, (*timeline.loops_around[loop], loop))
        kind = "acc" if x.update in p.dots else "partials"
        yield RegisterCount(kind, x.origin, _words(p, x.update), first, last)


def _tile(p: Placement, op: ir.Op) -> Iterator[RegisterCount]:
    timeline = p.timeline
    number, loops = timeline.number[op], timeline.loops_around[op]
    stop = timeline.stops[bisect.bisect_left(timeline.stops, number)]
    first, last = 2 * stop + (stop == number), 2 * timeline.last_use(op, loops)
    if first > last:
        return
    words = _words(p, op)
    if operand := p.operand_of.get(op):
        is_direct = operand.is_direct & p.shapes[operand.dot].is_matmul
        if isinstance(op, ir.Load) and loops == timeline.loops_around[operand.dot]:
            staged = words * (is_direct & (p.ahead.get(op, 0) == 0))
            until = 2 * timeline.number[operand.dot] - 1
            yield RegisterCount("staged", op.origin, staged, first, until)
        words = words * ~is_direct
    yield RegisterCount(_kind_of(p, op), op.origin, words, first, last)


def _kind_of(p: Placement, op: ir.Op) -> str:
    if op in p.dots:
        return "acc"
    if isinstance(op, ir.Load):
        return "loaded"
    if any(isinstance(x, ir.ForLoop) for x in p.timeline.readers[op]):
        return "partials"
    is_convert = isinstance(op, ir.Compute) and op.function == "convert"
    if is_convert and width_of(op.operands[0]) < width_of(op):
        return "widened"
    return "dot tile" if p.dots else "tile"


def _words(p: Placement, op: ir.Op) -> Figures:
    """The words of 32 bits in a thread's part of a tile. A load fills a whole one."""
    held = p.layouts.held(p.layout[op], op.lanes)
    if not p.dots:  # registers that hold only padding are folded away
        held = held * p.unpadded_share(op.lanes)
    if isinstance(op, ir.Load):
        return held * np.maximum(width_of(op), 4 / p.vectors[op]) / 4
    return held * width_of(op) / 4


def _addresses(p: Placement, access: ir.Load | ir.Store) -> Iterator[RegisterCount]:
    """Each row of a thread's part has its own pointer and mask, which a loop keeps throughout."""
    timeline, layout, order = p.timeline, p.layout[access], p.memory_order(access)
    rows = p.layouts.held(layout, order[:-1])
    vectors = p.layouts.held(layout, order) / p.vectors[access]
    tag = "store" if isinstance(access, ir.Store) else "load"
    first = last = 2 * timeline.number[access] + (tag == "load")
    for loop in timeline.loops_around[access][-1:]:
        first, last = 2 * timeline.number[loop] + 1, 2 * timeline.end[loop]
        tag = "dot" if access in timeline.loads_before_dots else "loop"
    is_copied = isinstance(access, ir.Load) and p.ahead.get(access, 0) > 0
    is_masked = p.is_ragged(access.lanes) | (p.family.template.patterns[access].share < 1)
    for name, count in (("rows", rows), ("vectors", vectors - rows)):
        yield RegisterCount(f"{tag} {name}", access.array, count * (1 - is_copied), first, last)
        yield RegisterCount(f"copy {name}", access.array, count * is_copied, first, last)
        yield RegisterCount(f"{tag} masked {name}", access.array, count * is_masked, first, last)


def _operand(p: Placement, operand: DotOperand) -> Iterator[RegisterCount]:
    """A thread reads its part of an operand a slice of the depth at a time, and some ahead."""
    timeline, dot, x = p.timeline, operand.dot, operand.tile
    shape, is_group = p.shapes[dot], p.dots[dot].is_group
    words = p.layouts.held(p.operand_layout(operand), x.lanes) * width_of(x) / 4
    words = words * (shape.is_matmul & ~operand.is_in_place)
    counts: dict[str, Figures] = {}
    if not uses_tensor_cores(dot):
        counts = {f"fma{operand.side}": words / shape.depth, f"fma depth{operand.side}": words / 16}
    else:
        loops = timeline.loops_around[dot]
        for loop in loops[len(timeline.loops_around.get(x, loops)) :][:1]:
            stays = stays_in_shared_memory(p, operand)
            span = 2 * timeline.number[loop], 2 * timeline.end[loop]
            yield RegisterCount("kept", x.origin, words * ~stays, *span)
            words = words * stays
        tag = "plain" if isinstance(x, ir.Load) else "made" if operand.loads else "chained"
        bytes_ = [y for y in operand.loads if y.lanes[1:] and width_of(y) == 1]
        if any(p.memory_order(y)[-1] not in dot.reduced for y in bytes_):
            counts["bytes"] = words / width_of(x) * operand.is_direct
        counts["group"] = words * is_group
        counts[f"{tag} whole"] = words = words * ~is_group
        counts[f"{tag} slice"] = words * 32 / width_of(x) / shape.depth
    moment = 2 * timeline.number[dot] + 1
    yield from (RegisterCount(kind, x.origin, n, moment, moment) for kind, n in counts.items())
