"""`Limits`: one constraint for a program's maps, a target, a memory limit and the user's wishes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from symtile.affine import Expr, maximum
from symtile.analysis.verdicts import ProgramVerdict
from symtile.arguments import Ints
from symtile.errors import ArgumentError, UnsupportedError
from symtile.kernel.blocks import Block, product
from symtile.kernel.symbolic import SymbolicKernel
from symtile.text import bytes_text
from symtile.tiling import NEVER, Clause, Requirement, as_constraint, judge, time_limit, timed
from symtile.tuning.constraint import TargetConstraint
from symtile.tuning.footprint import Footprint, Stored
from symtile.tuning.memory import Memory, as_bytes
from symtile.tuning.targets import CUT_REDUCTIONS, GPU_TARGETS, TargetLike, as_targets


@dataclass(repr=False)
class _MeasuredVerdict(ProgramVerdict):
    """A verdict whose cause ends with what the sizes come to."""

    measure: str = ""

    @property
    def cause(self) -> str:
        return f"{super().cause}; {self.measure}"


class Limits:
    """All that restricts the sizes. Clauses of the maps come first, as the others rest on them."""

    @time_limit()
    def __init__(
        self,
        kernel: SymbolicKernel,
        target: TargetLike = None,
        memory: Memory = None,
        require: Requirement = None,
    ) -> None:
        self.targets = as_targets(target)
        if self.targets and all(one.gathers_rows for one in self.targets):
            kernel = kernel.gathering_rows()
        self.kernel = kernel
        self.analysis = analysis = kernel.analysis
        self.target_name = " + ".join(one.name for one in self.targets) or None
        self.memory = None if memory is None else as_bytes(memory)
        self.blocks = kernel.blocks
        self._subjects: dict[Clause, Block] = {}
        self.memory_clause = None if self.memory is None else self._fits_in(self.memory)
        required = as_constraint(require, analysis.extents)
        clauses = [*self._target_clauses(), *required.clauses, self.memory_clause]
        self.constraint = TargetConstraint(analysis.constraints, filter(None, clauses))

    @property
    def notes(self) -> list[str]:
        """What the sizes stand for and are held to, in a few words each."""
        loops = []
        for axis, loop in enumerate(self.analysis.reductions, len(self.analysis.shape)):
            names = ", ".join(f"%{x.name}" for x in loop.instructions)
            loops.append(f"t{axis} cuts {loop.extent} reduced by {names}")
        return [
            *loops,
            f"target {self.target_name}" if self.targets else "no target",
            "no memory limit" if self.memory is None else f"memory {bytes_text(self.memory)}",
        ]

    @cached_property
    def stored(self) -> dict[Block, Stored]:
        """What each block takes. Of several targets' padding, each axis gets the largest."""
        pred_bits = max((target.pred_bits for target in self.targets), default=0)
        known: dict[tuple[Expr, ...], Expr] = {}
        stored = {}
        for block in timed(self.blocks):
            padded = [target.stored_sizes(block) for target in self.targets if target.padding]
            sizes = (
                tuple(reduce(maximum, axis) for axis in zip(*padded, strict=True)) or block.sizes
            )
            sizes = (*sizes, block.copies)
            if sizes not in known:
                known[sizes] = product(sizes)
            is_pred = block.node.value.type.kind == "pred"
            stored[block] = Stored(known[sizes], max(block.bits, pred_bits if is_pred else 0))
        return stored

    @cached_property
    @time_limit()
    def footprint(self) -> Footprint:
        buffers = max((target.buffers for target in self.targets), default=1)
        return Footprint.of(self.kernel, self.stored, buffers)

    def require_pallas(self) -> None:
        """Refuses to export Pallas specs for a GPU."""
        for target in self.targets:
            if target in GPU_TARGETS:
                raise UnsupportedError(
                    f"Pallas specs are for TPUs, and not for the target {target.name}",
                    cause="Pallas's GPU backend stores edge blocks without a mask, past the array",
                    fix="use the target pallas-tpu, or leave out the export",
                )

    @time_limit()
    def check(self, sizes: Ints) -> ProgramVerdict:
        """The verdict on `sizes`. It names the instruction whose tile breaks a rule."""
        of_maps = self.analysis.check(sizes)
        if not of_maps:
            return replace(of_maps, constraint=self.constraint)
        verdict = judge(self.constraint, of_maps.sizes)
        clause, values = verdict.clause, self.constraint.bind(verdict.sizes)
        if clause and clause is self.memory_clause:
            block = self.largest(values)
            peak = self.footprint.peak_bytes(values)
            measure = f"they take {peak:,} bytes, and the largest is {_tile_text(block, values)}"
        elif clause and clause in self._subjects:
            block = self._subjects[clause]
            measure = f"the tile is {_tile_text(block, values)}"
        else:
            return ProgramVerdict.of(verdict)
        instruction = block.node.value.instruction
        return _MeasuredVerdict.of(verdict, instruction, measure=measure)

    def largest(self, values: dict[Expr, int]) -> Block:
        """The block that takes the most bytes; of equal ones, the first that the kernel holds."""
        stored = self.stored
        counts = {volume: volume.evaluate(values) for volume in {x.volume for x in stored.values()}}
        return max(reversed(self.blocks), key=lambda b: counts[stored[b].volume] * stored[b].bits)

    def _target_clauses(self) -> Iterator[Clause]:
        sizes = set(self.analysis.constraints.sizes)
        for target in self.targets:
            for block in timed(self.blocks):
                for clause in target.clauses(block):
                    if not clause.condition.variables <= sizes:
                        raise ArgumentError(
                            f"the rule `{clause}` of {target.name} is not about these tiles",
                            fix="build conditions from the sizes and strides of the block",
                        )
                    self._subjects.setdefault(clause, block)
                    yield clause

    def _fits_in(self, memory: int) -> Clause:
        condition, fix = self.footprint.at_most(memory), ""
        why = f"the live tiles must fit in {memory:,} bytes"
        if condition == NEVER:
            least = self.footprint.peak_bytes(dict.fromkeys(self.analysis.constraints.sizes, 1))
            fix = f"allow at least the {least:,} bytes that sizes of 1 take"
            if any(block.node.map.ranges for block in self.blocks):
                fix += f"; {CUT_REDUCTIONS}"
        return Clause(condition, why, "the memory limit", fix=fix)


def _tile_text(block: Block, values: dict[Expr, int]) -> str:
    value = block.node.value
    sizes = tuple(size.evaluate(values) for size in block.sizes)
    return f"{value.type.with_shape(sizes)} of {value} = {value.type}"
