"""An estimate of the registers that a thread of a Triton kernel takes.

The assembler interleaves elementwise arithmetic with what follows, so tiles count only at the
other statements. Moment `2 * n` is just before statement `n`, and `2 * n + 1` is just after it.
"""

import bisect
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from symtile.backends.triton.elements import width_of
from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.gpu_pipeline import DotOperand
from symtile.tuning.devices.gpu_placement import Placement
from symtile.tuning.devices.gpu_timeline import PERIODIC, Lifetime, Timeline, peak_use
from symtile.tuning.devices.model import MemoryItem, MemoryUse

# The registers for one of each thing that a thread holds. `python -m benchmarks.gpu_memory --fit`
# fits all but the first to compiled kernels.
WEIGHTS = {
    "tile": 1.0,  # a word of a tile that is kept past a reduction, a dot or a step, or is stored
    "passing tile": 0.46,  # a word of one that a reduction uses up as it is made
    "scores": 1.45,  # a word of a dot's result that a step of a loop makes and works on
    "broadcast row": 0.58,  # an element of a row, of which each thread needs a copy
    "epilogue": 0.33,  # an element of a special function after a dot, as many run side by side
    "choice": 0.65,  # an element of a select by a tile, in a loop with a dot
    "angle": 2.44,  # an element of a sine or a cosine, each of which branches
    "program": 14.1,  # indices and temporaries
    "program with a dot": 8.6,  # more of those, for shared memory
    "pointer": 0.73,  # for one row of a tile that a loop loads or stores
    "mask": 0.48,  # for one load or store instruction
    "staged operand": 0.84,  # a word on its way from memory to shared memory
    "operand": 0.17,  # a word of a loaded operand, of which tensor cores take a slice at a time
    "operand slice": 0.24,  # a word of that slice
    "computed operand": 0.29,  # a word of an operand that arithmetic makes
    "source": 0.4,  # a word of a tile that such arithmetic reads in the dot's layout
    "operand of bytes": 1.87,  # a word of an 8-bit operand that is read a byte at a time
    "factors": 3.11,  # without tensor cores, 16 along the depth for a row or a column of results
    "pipelined factors": 5.03,  # the same, where the assembler can read them further ahead
}
HEADROOM = 1.18
"""A kernel is taken to spill if this many times its estimate is past the limit."""

_MOST_POINTERS = 32
_WORDS_FOR_AN_ANGLE = 24  # a large one is reduced in many words of precision
_OPERAND = "an operand of a dot"
_SPECIAL = (
    *("divide", "erf", "exp2", "exponential", "log"),
    *("logistic", "power", "rsqrt", "sqrt", "tanh"),
)


class RegisterCount(NamedTuple):
    """A thread holds `amount` of a `kind` in `WEIGHTS`, from moment `first` to `last`."""

    kind: str
    value: Value | None
    what: str
    amount: Figures
    first: int
    last: int


def registers(placement: Placement) -> MemoryUse:
    gpu = placement.gpu
    # Half of AMD's registers serve only its tensor cores.
    most = np.where(placement.has_matmul | placement.is_nvidia, gpu.registers, gpu.registers // 2)
    capacity = np.minimum(most, gpu.registers_per_core // placement.threads)
    lifetimes = [
        Lifetime(MemoryItem(x.value, x.what, x.amount * WEIGHTS[x.kind]), x.first, x.last)
        for x in register_counts(placement)
    ]
    use = peak_use("registers", capacity, lifetimes)
    margin = (use.amount * HEADROOM > capacity) * use.amount * (HEADROOM - 1)
    end = 2 * placement.timeline.length
    lifetimes.append(Lifetime(MemoryItem(None, "a margin for error", margin), 0, end))
    return peak_use("registers", capacity, lifetimes)


def register_counts(placement: Placement) -> Iterator[RegisterCount]:
    timeline, what = placement.timeline, "indices and temporaries"
    yield RegisterCount("program", None, what, 1, 0, 2 * timeline.length)
    what, has_matmul = "addresses in shared memory", placement.has_matmul
    yield RegisterCount("program with a dot", None, what, has_matmul, 0, 2 * timeline.length)
    computed = (x for x in timeline.number if isinstance(x, ir.Compute))
    if periodic := [x for x in computed if x.function in PERIODIC]:
        value, what = periodic[0].origin, "reducing an angle"
        yield RegisterCount("tile", value, what, _WORDS_FOR_AN_ANGLE, 0, 2 * timeline.length)
    meetings = _meetings(placement)
    for x in timeline.number:
        if isinstance(x, ir.ForLoop):
            yield from _accumulators(placement, x)
        if isinstance(x, ir.Load | ir.Store):
            yield from _addresses(placement, x)
        if isinstance(x, ir.DotLanes) and not placement.shapes[x].is_matmul.all():
            held = placement.layouts.held(placement.product_layout(x), x.lanes + x.reduced)
            held, moment = held * ~placement.shapes[x].is_matmul, 2 * timeline.number[x]
            yield RegisterCount("passing tile", x.origin, "products", held, moment, moment)
        if isinstance(x, ir.Op) and x.lanes:
            yield from _tile(placement, x)
            yield from _during_meetings(placement, x, meetings)
            yield from _broadcast_row(placement, x)
        if isinstance(x, ir.Compute) and x.lanes:
            yield from _temporaries(placement, x)
    for operand in placement.operands:
        yield from _operand(placement, operand)


def _accumulators(placement: Placement, loop: ir.ForLoop) -> Iterator[RegisterCount]:
    timeline = placement.timeline
    for x in loop.accumulators:
        first = 2 * timeline.number[loop] + 1
        last = 2 * timeline.last_use(x, (*timeline.loops_around[loop], loop))
        words = _words(placement, x.update)
        yield RegisterCount("tile", x.origin, "an accumulator", words, first, last)


def _span(timeline: Timeline, op: ir.Op) -> tuple[int, int]:
    """The first and the last moment at which a tile is whole. For many, there is none between."""
    number = timeline.number[op]
    stop = timeline.stops[bisect.bisect_left(timeline.stops, number)]
    return 2 * stop + (stop == number), 2 * timeline.last_use(op, timeline.loops_around[op])


def _meetings(placement: Placement) -> list[tuple[int, Figures]]:
    """The moments at which threads may meet to change a layout, in order, and whether they do."""
    meets: dict[int, Figures] = {}
    for user, _, scratch in placement.conversions:
        moment = 2 * placement.timeline.number[user]
        meets[moment] = meets.get(moment, False) | (scratch > 0)
    return sorted(meets.items())


def _during_meetings(
    placement: Placement, op: ir.Op, meetings: list[tuple[int, Figures]]
) -> Iterator[RegisterCount]:
    """All that is made before threads meet has to be held, unless it can be widened afterwards."""
    if not meetings or (isinstance(op, ir.Compute) and width_of(op.operands[0]) < width_of(op)):
        return
    first, last = _span(placement.timeline, op)
    start = bisect.bisect_right(meetings, 2 * placement.timeline.number[op], key=itemgetter(0))
    stop = bisect.bisect_left(meetings, min(first, last + 1), key=itemgetter(0))
    for moment, meets in meetings[start:stop]:
        words = _words(placement, op) * meets
        yield RegisterCount("tile", op.origin, "a tile", words, moment, moment)


def _tile(placement: Placement, op: ir.Op) -> Iterator[RegisterCount]:
    timeline = placement.timeline
    number, loops = timeline.number[op], timeline.loops_around[op]
    first, last = _span(timeline, op)
    if first > last:
        return
    words, readers = _words(placement, op), timeline.readers[op]
    if operand := placement.operand_of.get(op):
        is_direct = operand.is_direct & placement.shapes[operand.dot].is_matmul
        if isinstance(op, ir.Load) and loops == timeline.loops_around[operand.dot]:
            # On NVIDIA, a pipelined tile passes no register.
            staged = words * (is_direct & ~(placement.is_loaded_ahead(op) & placement.is_nvidia))
            until = 2 * timeline.number[operand.dot] + (-1 if placement.is_nvidia else 1)
            yield RegisterCount("staged operand", op.origin, _OPERAND, staged, first, until)
        words = words * ~is_direct
    if any(isinstance(x, ir.ForLoop) for x in readers):
        kind, what = "tile", "an accumulator"
    elif op in placement.shapes:
        kind, what = "scores" if loops else "tile", "the result of a dot"
    else:
        wall = timeline.walls[bisect.bisect_right(timeline.walls, number)]
        kind, what = (
            "tile" if last > 2 * wall or wall in timeline.stores else "passing tile",
            "a tile",
        )
    yield RegisterCount(kind, op.origin, what, words, first, last)


def _broadcast_row(placement: Placement, row: ir.Op) -> Iterator[RegisterCount]:
    """A thread holds each element of a row that meets its part of a tile, until that is used."""
    timeline = placement.timeline
    readers = (x for x in timeline.readers[row] if isinstance(x, ir.Compute))
    user = next((x for x in readers if len(x.lanes) > len(row.lanes)), None)
    if user and timeline.loops_around[user] == timeline.loops_around[row]:
        copies = np.maximum(_held_for(placement, user, row.lanes) - _words(placement, row), 0)
        number = timeline.number[user]
        wall = timeline.walls[bisect.bisect_right(timeline.walls, number)]
        last = 2 * wall + (wall not in timeline.stores)
        yield RegisterCount("broadcast row", row.origin, "a broadcast", copies, 2 * number, last)


def _temporaries(placement: Placement, op: ir.Compute) -> Iterator[RegisterCount]:
    """For some functions, the assembler starts on many elements before it finishes any."""
    timeline = placement.timeline
    is_choice = op.function == "select" and op.operands[0].lanes
    if op.function in PERIODIC:
        kind = "angle"
    elif placement.dots and timeline.loops_around[op] and is_choice:
        kind = "choice"
    elif placement.dots and not timeline.loops_around[op] and op.function in _SPECIAL:
        kind = "epilogue"
    else:
        return
    moment = 2 * timeline.walls[bisect.bisect_left(timeline.walls, timeline.number[op])]
    held, last = _held_for(placement, op, op.lanes), moment + (op in placement.operand_of)
    yield RegisterCount(kind, op.origin, "temporaries", held, moment, last)


def _held_for(placement: Placement, op: ir.Compute, lanes: ir.Lanes) -> Figures:
    """How many elements along `lanes` a thread has, in the layout in which it computes `op`."""
    held = placement.layouts.held(placement.layout[op], lanes)
    operand = placement.operand_of.get(op)
    if not operand or not placement.uses_tensor_cores(operand.dot):
        return held
    as_operand = placement.layouts.held(placement.operand_layout(operand), lanes)
    return np.where(operand.is_direct & placement.shapes[operand.dot].is_matmul, as_operand, held)


def _words(placement: Placement, op: ir.Op) -> Figures:
    """The words of 32 bits in a thread's part of a tile. The narrowest load fills a whole one."""
    held = placement.layouts.held(placement.layout[op], op.lanes)
    if not placement.timeline.merged.keys().isdisjoint(op.lanes):
        # It is repeated along the other lanes of its axes.
        lanes = [lane for axis in placement.timeline.axes(op.lanes) for lane in axis]
        held = np.maximum(held, placement.family.volume(lanes) / placement.threads)
    if not placement.shapes:  # registers that hold only padding are folded away
        held = held * placement.unpadded_share(op.lanes)
    if isinstance(op, ir.Load):
        return held * np.maximum(width_of(op), 4 / placement.vectors[op]) / 4
    return held * (width_of(op) / 4)


def _addresses(placement: Placement, access: ir.Load | ir.Store) -> Iterator[RegisterCount]:
    """A loop keeps a pointer to each row of a thread's part, up to a number. Others are remade."""
    timeline, layout, held = placement.timeline, placement.layout[access], placement.layouts.held
    first = last = 2 * timeline.number[access] + isinstance(access, ir.Load)
    for loop in timeline.loops_around[access][-1:]:
        first, last = 2 * timeline.number[loop] + 1, 2 * timeline.end[loop]
        rows = np.minimum(held(layout, timeline.memory_order[access][:-1]), _MOST_POINTERS)
        yield RegisterCount("pointer", access.array, "pointers", rows, first, last)
    is_padded = placement.family.template.patterns[access].share < 1
    instructions = held(layout, access.lanes) / placement.vectors[access]
    masks = instructions * (placement.is_ragged(access.lanes) | is_padded)
    if isinstance(access, ir.Load) and access in placement.operand_of:
        masks = masks * ~placement.operand_of[access].is_in_place
    yield RegisterCount("mask", access.array, "masks", masks, first, last)


def _operand(placement: Placement, operand: DotOperand) -> Iterator[RegisterCount]:
    timeline, dot, tile = placement.timeline, operand.dot, operand.tile
    shape = placement.shapes[dot]
    words = placement.layouts.held(placement.operand_layout(operand), tile.lanes)
    words = words * (shape.is_matmul & ~operand.is_in_place) * (width_of(tile) / 4)
    loops = timeline.loops_around[dot]
    for loop in loops[len(timeline.loops_around.get(tile, loops)) :][:1]:
        stays = placement.stays_in_shared_memory(operand)
        # A last step of its own reads the operand before the loop, even if the loop reads it again.
        is_held = ~stays | placement.has_last_step_apart[loop]
        span = 2 * timeline.number[loop], 2 * timeline.end[loop]
        yield RegisterCount("tile", tile.origin, "an operand that stays", words * is_held, *span)
        words = words * stays
    if not placement.uses_tensor_cores(dot):
        is_pipelined = placement.stages > 1
        counts = {
            "factors": words / 16 * ~is_pipelined,
            "pipelined factors": words / 16 * is_pipelined,
        }
        if isinstance(tile, ir.Compute):  # the assembler then reads far ahead
            counts["computed operand"] = words
    else:
        kind = "operand" if isinstance(tile, ir.Load) else "computed operand"
        counts = {kind: words, "operand slice": words * (32 / width_of(tile)) / shape.depth}
        if isinstance(tile, ir.Compute) and timeline.loops_around.get(tile) == loops:
            read = sum(width_of(x) for x in operand.loads if x.lanes == tile.lanes) / width_of(tile)
            counts["source"] = words * read * operand.is_direct
        if placement.is_across_bytes(operand):
            counts["operand of bytes"] = words
    first = last = 2 * timeline.number[dot] + 1
    for x in timeline.readers[dot]:  # the dots that end a step are interleaved
        last = 2 * timeline.end[x] if x in timeline.end else last
    for kind, count in counts.items():
        yield RegisterCount(kind, tile.origin, _OPERAND, count, first, last)
