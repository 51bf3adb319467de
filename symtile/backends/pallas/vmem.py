"""Which tiles a Pallas kernel holds in VMEM beside its blocks: its scratch, and live values."""

from collections.abc import Iterator, Sequence

from symtile.backends.pallas.grid import Phase
from symtile.backends.pallas.stages import Stages
from symtile.kernel.body import ir

BUFFERS = 2
"""Pallas fetches the next block, and writes the last one back, while the kernel works on one."""


def scratch_tiles(phases: Sequence[Phase], stages: Stages) -> list[ir.Op]:
    """The tiles that outlive a step of the grid."""
    pairs = zip(phases, stages.kept, strict=True)
    return [op for phase, kept in pairs for op in (*kept, *phase.loop.accumulators)]


def live_tiles(phases: Sequence[Phase], stages: Stages) -> list[list[ir.Op]]:
    """For each statement, the tiles that Mosaic may have to hold while it runs.

    Mosaic spills to VMEM whatever its few registers cannot hold. An elementwise result may take the
    place of an operand that is no longer needed, but the result of a dot or a reduction may not.
    """
    live = [x for stage in stages.between for x in _live_in(stage.statements, ())]
    for phase, stage in zip(phases, stages.within, strict=True):
        live += _live_in(stage.statements, [x.update for x in phase.loop.accumulators])
    return live


def _live_in(statements: Sequence[ir.Statement], results: Sequence[ir.Op]) -> Iterator[list[ir.Op]]:
    """Goes backwards from the point after `statements`, at which `results` are needed."""
    made = {x for x in ir.all_statements(statements) if isinstance(x, ir.Op) and x.lanes}
    made.update(x for loop in statements if isinstance(loop, ir.ForLoop) for x in loop.accumulators)
    for live in _backwards(statements, dict.fromkeys(results)):
        yield [op for op in live if op in made]


def _backwards(
    statements: Sequence[ir.Statement], live: dict[ir.Op, None]
) -> Iterator[list[ir.Op]]:
    for x in reversed(statements):
        if isinstance(x, ir.ForLoop):
            within = list(ir.all_statements(x.body))
            read = dict.fromkeys(op for statement in within for op in _reads(statement))
            own = {*within, *x.accumulators}
            live.update(dict.fromkeys(op for op in read if op not in own))
            yield from _backwards(x.body, live | dict.fromkeys(y.update for y in x.accumulators))
            for accumulator in x.accumulators:
                live.pop(accumulator, None)
            live.update(dict.fromkeys(_reads(x)))
            continue
        after = list(live)
        live.update(dict.fromkeys(_reads(x)))
        yield list(live) if isinstance(x, ir.DotLanes | ir.ReduceLanes) else after
        if isinstance(x, ir.Op):
            live.pop(x, None)


def _reads(statement: ir.Statement) -> Sequence[ir.Op]:
    match statement:
        case ir.Store():
            return [statement.value]
        case ir.ForLoop():
            return [x.initial for x in statement.accumulators]
        case ir.Total():
            return [statement.accumulator]
    return statement.operands
