"""What a Pallas kernel holds in VMEM: its blocks, its scratch, and the tiles that are live."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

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
_PIECE_BYTES = 2 * _MIB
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
    live = LiveTiles(phases, stages_of(writer.body.statements, phases))
    tiles = {op: int(live.bytes(op, tile_bytes(op), writer.takes)) for x in live.points for op in x}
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
    return held + max((sum(tiles[op] for op in point) for point in live.points), default=0)


def scratch_tiles(phases: Sequence[Phase], stages: Stages) -> list[ir.Op]:
    """The tiles that outlive a step of the grid."""
    pairs = zip(phases, stages.kept, strict=True)
    return [op for phase, kept in pairs for op in (*kept, *phase.loop.accumulators)]


class LiveTiles:
    """`points` has, for each statement, the tiles that Mosaic may have to hold while it runs.

    Mosaic spills to VMEM whatever its few registers cannot hold. An elementwise result may take the
    place of an operand that is no longer needed, but the result of a dot or a reduction may not.
    A tile that flows only through elementwise operations into memory is made a piece at a time.
    """

    def __init__(self, phases: Sequence[Phase], stages: Stages) -> None:
        self.points: list[list[ir.Op]] = []
        self._held_whole: set[ir.Op] = set()
        for stage in stages.between:
            self._add(stage.statements, ())
        for phase, stage in zip(phases, stages.within, strict=True):
            self._add(stage.statements, [x.update for x in phase.loop.accumulators])

    def _add(self, statements: Sequence[ir.Statement], results: Sequence[ir.Op]) -> None:
        made: set[ir.Op] = set()
        for x in reversed(list(ir.all_statements(statements))):
            if isinstance(x, ir.ForLoop):
                made.update(x.accumulators)
                self._held_whole.update(x.accumulators, (y.update for y in x.accumulators))
            elif isinstance(x, ir.Op):
                made.add(x)
                flows = isinstance(x, ir.Compute) and x not in self._held_whole
                self._held_whole.update(y for y in x.operands if not flows or y.lanes != x.lanes)
        for live in _backwards(statements, dict.fromkeys(results)):
            self.points.append([op for op in live if op in made and op.lanes])

    def bytes(self, op: ir.Op, tile_bytes: Any, takes: Mapping[ir.Op, TakeCost]) -> Any:
        """What `op` takes while it is live. A load that only indexes its block takes nothing."""
        if not isinstance(op, ir.Load):
            return tile_bytes if op in self._held_whole else np.minimum(tile_bytes, _PIECE_BYTES)
        take, is_masked = takes.get(op, TakeCost()), op.fill and not op.predicate.is_trivial
        return tile_bytes * (bool(is_masked) | take.is_a_copy) + take.one_hot_bytes


def _backwards(
    statements: Sequence[ir.Statement], live: dict[ir.Op, None]
) -> Iterator[list[ir.Op]]:
    for x in reversed(statements):
        if isinstance(x, ir.ForLoop):
            within = list(ir.all_statements(x.body))
            read = dict.fromkeys(op for statement in within for op in ir.reads_of(statement))
            own = {*within, *x.accumulators}
            live.update(dict.fromkeys(op for op in read if op not in own))
            yield from _backwards(x.body, live | dict.fromkeys(y.update for y in x.accumulators))
            for accumulator in x.accumulators:
                live.pop(accumulator, None)
            live.update(dict.fromkeys(ir.reads_of(x)))
            continue
        after = list(live)
        live.update(dict.fromkeys(ir.reads_of(x)))
        yield list(live) if isinstance(x, ir.DotLanes | ir.ReduceLanes | ir.ScanLane) else after
        if isinstance(x, ir.Op):
            live.pop(x, None)
