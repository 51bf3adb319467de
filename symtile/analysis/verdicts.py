"""A program's constraint, in which each clause knows the instruction that it comes from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from symtile.analysis.nodes import Access, RuntimeSource
from symtile.graph.graph import Instruction
from symtile.tiling import Clause, Verdict


@dataclass(repr=False)
class ProgramVerdict(Verdict):
    """A verdict with the `instruction` nearest to the output that brings the failure in."""

    instruction: Instruction | None = None

    @classmethod
    def of(cls, verdict: Verdict, instruction: Instruction | None = None, **more: Any) -> Self:
        """`verdict`, with the further fields of this class."""
        known = {field.name: getattr(verdict, field.name) for field in fields(Verdict)}
        return cls(**known, instruction=instruction, **more)


def clauses_of(accesses: Iterable[Access], *, gathers_rows: bool) -> dict[Clause, Instruction]:
    """Each distinct clause, and the first instruction that needs it.

    A kernel that `gathers_rows` fetches a box for each of a tile's offsets, so it may have several.
    """
    found: dict[Clause, Instruction] = {}
    for access in accesses:
        instruction = access.origin.instruction
        sources = () if gathers_rows else access.sources
        offsets = (clause for source in sources for clause in _fixed_offset(source))
        for clause in (*offsets, *access.tile.constraints.clauses):
            if clause not in found:
                found[replace(clause, origin=instruction.label)] = instruction
    return found


def _fixed_offset(source: RuntimeSource) -> Iterator[Clause]:
    why = f"a tile must take its offset from one element of {source.value}"
    return (replace(clause, why=why) for clause in source.access.one_element.clauses)
