"""What an analysis is made of: values, the maps that read them, and their offsets' sources."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from symtile.affine import IndexingMap, Kind, Var
from symtile.analysis.local_maps import LocalMaps
from symtile.analysis.offsets import one_element_per_tile
from symtile.arguments import Shape
from symtile.graph.inline import Value
from symtile.tiling import Constraint, SymbolicTile


class RuntimeSource(NamedTuple):
    """A runtime variable is the element of `value` that `access` reads, clamped to its bounds."""

    value: Value
    access: "Access"

    @property
    def varies(self) -> bool:
        """Whether the offset may differ from one output element to another."""
        return any(v.kind is Kind.DIM for access in self.access.chain for v in access.read_with)


@dataclass(eq=False)
class Access:
    """A map from the output's index, with the source of each runtime variable.

    `extents` are the axes that tiles cut. `origin` is the value, nearest to the output, that
    first reads an operand this way.
    """

    map: IndexingMap
    sources: tuple[RuntimeSource, ...]
    extents: Shape
    origin: Value

    @cached_property
    def tile(self) -> SymbolicTile:
        return SymbolicTile.from_indexing_map(self.map, self.extents)

    @cached_property
    def one_element(self) -> Constraint:
        """The sizes at which each tile reads a single element."""
        return one_element_per_tile(self.map, self.extents)

    @cached_property
    def chain(self) -> list["Access"]:
        """The reads that its offsets come from, and those that theirs come from; then itself."""
        earlier = (access for source in self.sources for access in source.access.chain)
        return [*dict.fromkeys(earlier), self]

    @property
    def read_with(self) -> set[Var]:
        """The variables in its results."""
        return {v for e in self.map.results for v in e.variables}

    @property
    def narrowness(self) -> tuple[int, ...]:
        """A sort key under which each mask comes after the masks that contain it."""
        m = self.map
        intervals = sum(bound.interval.size for bound in m.constraints)
        return -sum(d.extent for d in m.dims), len(m.constraints), -intervals

    def lets_through(self, other: "Access") -> bool:
        """Whether this mask is seen to contain that of `other`, which has the same results."""
        dims = dict(zip(self.map.dims, other.map.dims, strict=True))
        if any(wide.bounds & narrow.bounds != narrow.bounds for wide, narrow in dims.items()):
            return False
        if self.map.constraints and self.sources != other.sources:
            return False
        known = dict(other.map.constraints)
        for e, interval in self.map.constraints:
            same = e.substitute(dims)
            actual = known.get(same, same.bounds)
            if actual & interval != actual:
                return False
        return True

    @cached_property
    def axes(self) -> frozenset[int]:
        """The axes of the grid along which the box may change."""
        used = self.map.used_variables
        own = (d.index for d in self.map.dims if d in used or d.extent < self.extents[d.index])
        return frozenset(own).union(*(source.access.axes for source in self.sources))


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One way in which the output reads a value. An operand that it never reaches is None."""

    value: Value
    access: Access
    local: LocalMaps
    operands: list["Node | None"] = field(default_factory=list)

    @property
    def map(self) -> IndexingMap:
        return self.access.map

    @property
    def tile(self) -> SymbolicTile:
        return self.access.tile

    def __repr__(self) -> str:
        return f"{self.value}: {self.map}"
