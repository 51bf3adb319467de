"""A program's constraint, in which each clause knows the instruction that it comes from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from symtile.analysis.nodes import Access, RuntimeSource
from symtile.arguments import Shape
from symtile.errors import UndecidedError
from symtile.graph.graph import Instruction
from symtile.text import point_text
from symtile.tiling import Clause, Cover, Group, Verdict, Witness


@dataclass(repr=False)
class ProgramVerdict(Verdict):
    """A verdict with the `instruction` nearest to the output that brings the failure in."""

    instruction: Instruction | None = None

    @classmethod
    def of(cls, verdict: Verdict, instruction: Instruction | None = None, **more: Any) -> Self:
        """`verdict`, with the further fields of this class."""
        known = {field.name: getattr(verdict, field.name) for field in fields(Verdict)}
        return cls(**known, instruction=instruction, **more)


def clauses_of(accesses: Iterable[Access]) -> dict[Clause, Instruction]:
    """Each distinct clause, and the first instruction that needs it."""
    found: dict[Clause, Instruction] = {}
    for access in accesses:
        instruction = access.origin.instruction
        offsets = (clause for source in access.sources for clause in _fixed_offset(source))
        for clause in (*offsets, *access.tile.constraints.clauses):
            if clause not in found:
                found[replace(clause, origin=instruction.label)] = instruction
    return found


def _fixed_offset(source: RuntimeSource) -> Iterator[Clause]:
    why = f"a tile must take its offset from one element of {source.value}"
    for clause in source.access.one_element.clauses:
        group = clause.group
        yield Clause(clause.condition, why, group=group and _OffsetGroup(**vars(group)))


class _OffsetGroup(Group):
    """A group of `Access.one_element`, whose map gives each index twice."""

    def quote(self, results: Iterable[int]) -> str:
        return ""

    def witness(self, given: Shape) -> Witness | None:
        found = super().witness(given)
        if found is None:
            return None
        rank = len(self.map.results) // 2
        reads = [read._replace(element=read.element[:rank]) for read in found.reads]
        pairs = zip(reads[::2], reads[1::2], strict=True)
        for a, b in pairs:
            if a.element != b.element:
                once = self.map.replace(results=self.map.results[:rank])
                index = tuple(d // size for d, size in zip(a.dims, found.sizes, strict=True))
                return _OffsetWitness("pattern", once, found.sizes, index, (a, a, a, b), b.element)
        return None


class _OffsetWitness(Witness):
    """Two points of one tile that read different elements of the array of offsets."""

    def cover(self) -> Cover:
        raise UndecidedError("the box around a tile's reads depends on its runtime offsets")

    def __str__(self) -> str:
        a, b = self.reads[-2:]
        return (
            f"{point_text(a.dims)} and {point_text(b.dims)} are in one tile, but take their "
            f"offsets from the elements {point_text(a.element)} and {point_text(b.element)}"
        )
