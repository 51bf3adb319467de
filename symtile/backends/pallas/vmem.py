"""What a Pallas kernel holds in VMEM: its blocks, its scratch, and the tiles that are live."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from symtile.backends.pallas.blocks import vmem_bytes
from symtile.backends.pallas.body import PallasWriter
from symtile.backends.pallas.grid import Phase
from symtile.backends.pallas.loads import BlockSpec
from symtile.backends.pallas.stages import Stages, stages_of
from symtile.backends.pallas.takes import TakeCost
from symtile.backends.refusals import refusal
from symtile.integers import ceil_div
from symtile.kernel.body import ir

BUFFERS = 2
"""Pallas fetches the next block, and writes the last one back, while the kernel works on one."""
USABLE_SHARE = 7 / 8
"""The share of a limit on VMEM that an estimate may fill. Mosaic has scratch of its own too."""

_MIB = 1 << 20
_DEFAULT_MIB, _LARGEST_MIB = 16, 128


def vmem_limit_mib(needed: int) -> int | None:
    """The limit to ask of Mosaic for an estimate of `needed` bytes; None if its default will do."""
    limit = min(ceil_div(int(needed / USABLE_SHARE), _MIB), _LARGEST_MIB)
    return limit if limit > _DEFAULT_MIB else None


def kernel_vmem_bytes(writer: PallasWriter, specs: Iterable[BlockSpec]) -> int:
    """An estimate for the kernel that `writer` wrote. It refuses one that no TPU has room for."""

    def tile_bytes(op: ir.Op) -> int:
        return vmem_bytes([lane.extent for lane in op.lanes], op.element)

    blocks = {
        spec: BUFFERS * vmem_bytes(spec.sizes, spec.array.type.element) * spec.count_of_blocks
        for spec in specs
    }
    held = sum(blocks.values()) + sum(tile_bytes(x.op) for x in writer.scratch)
    phases = writer.grid.phases
    points = live_tiles(phases, stages_of(writer.body.statements, phases))
    tiles = {op: int(live_bytes(op, tile_bytes(op), writer.takes)) for x in points for op in x}
    largest = max(tiles.values(), default=0)
    if held + largest > _LARGEST_MIB * _MIB:
        spec = max(blocks, key=blocks.__getitem__)
        is_block = blocks[spec] >= largest
        raise refusal(
            "Pallas",
            spec.array if is_block else max(tiles, key=tiles.__getitem__).origin,
            f"with its {f'block of {spec.sizes}' if is_block else 'tile'}, the kernel holds "
            f"{ceil_div(held + largest, _MIB):,} MiB, "
            f"and no TPU has over {_LARGEST_MIB} MiB of VMEM",
            "use smaller sizes, cut the loops too with reductions=True or --reductions, "
            "or materialize an instruction that uses it",
        )
    return held + max((sum(tiles[op] for op in live) for live in points), default=0)


def live_bytes(op: ir.Op, tile_bytes: Any, takes: Mapping[ir.Op, TakeCost]) -> Any:
    """What `op` takes while it is live. A load that is only an index of its block takes nothing."""
    if not isinstance(op, ir.Load):
        return tile_bytes
    take, is_masked = takes.get(op, TakeCost()), op.fill is not None and not op.predicate.is_trivial
    return tile_bytes * (is_masked | take.is_a_copy) + take.one_hot_bytes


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
