"""The sizes at which all points of a tile take a runtime offset from the same element."""

from collections.abc import Iterable
from typing import NamedTuple

from symtile.affine import IndexingMap
from symtile.arguments import Shape
from symtile.errors import UndecidedError
from symtile.text import point_text
from symtile.tiling import Clause, Constraint, Cover, MapEvidence, SymbolicTile, Witness


def one_element_per_tile(m: IndexingMap, extents: Shape) -> Constraint:
    """The sizes at which each tile of `m` reads a single element.

    These are the valid sizes of the map that gives each result twice. A tile that reads 3 and 4
    then reads (3, 3) and (4, 4), and that is no box, as (3, 4) is missing. A lone (3, 3) is a box.
    """
    doubled = SymbolicTile.from_indexing_map(m.replace(results=m.results * 2), extents)
    clauses = [
        Clause(clause.condition, group=clause.group and _TwoOffsets(clause.group))
        for clause in doubled.constraints.clauses
    ]
    return Constraint(extents, clauses)


class _TwoOffsets(NamedTuple):
    """Retells a failure of the doubled map as two points of a tile that read different elements."""

    doubled: MapEvidence

    def quote(self, results: Iterable[int]) -> str:
        return ""

    def witness(self, given: Shape) -> Witness | None:
        if (found := self.doubled.witness(given)) is None:
            return None
        rank = len(found.map.results) // 2
        m = found.map.replace(results=found.map.results[:rank])
        reads = [read._replace(element=read.element[:rank]) for read in found.reads]
        for a, b in zip(reads[::2], reads[1::2], strict=True):  # each pair lies in one tile
            if a.element != b.element:
                index = tuple(d // size for d, size in zip(a.dims, found.sizes, strict=True))
                return _OffsetWitness("pattern", m, found.sizes, index, (a, a, a, b), b.element)
        return None


class _OffsetWitness(Witness):
    """The last two `reads` are in one tile, but read different elements of the array of offsets."""

    def cover(self) -> Cover:
        raise UndecidedError("the box around a tile's reads depends on its runtime offsets")

    def __str__(self) -> str:
        a, b = self.reads[-2:]
        return (
            f"{point_text(a.dims)} and {point_text(b.dims)} are in one tile, but take their "
            f"offsets from the elements {point_text(a.element)} and {point_text(b.element)}"
        )
