"""Operations that have indexing maps as their attributes: any movement, and any sum of products."""

from dataclasses import dataclass

from symtile import indexing
from symtile.affine import IndexingMap, dims_of
from symtile.errors import ArgumentError
from symtile.graph.graph import ArrayTypes, Maps, Start, TileRule, Types, whole_maps
from symtile.graph.operations.checks import arrays, require, require_integers
from symtile.graph.operations.movement import Movement
from symtile.graph.operations.reductions import Reduction
from symtile.graph.operations.tile_rules import FirstInDomain, SumOfProducts
from symtile.graph.types import ArrayType, Type, same_element


@dataclass(frozen=True)
class MappedRead(Movement):
    """out[d] is x[map(d, r)] in the map's domain, and fill[d] elsewhere.

    The operands are x, fill, and a scalar for each runtime variable, which is clamped to its
    bounds. Within its domain the map must stay inside x.
    """

    map: IndexingMap

    def result_type(self, operands: Types) -> Type:
        m = self.map
        x, fill, *scalars = arrays(operands, 2 + len(m.runtime))
        require(same_element(x, fill), "the fill must have the operand's element type")
        require(m.dims == dims_of(fill.shape), "the map's dims must span the fill")
        require(len(m.results) == x.rank and not m.ranges, "the map must give one element")
        for scalar in scalars:
            require(not scalar.rank, "a runtime value must be a scalar")
            require_integers(scalar)
        return fill

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        return [self.map, indexing.elementwise(result.shape), *whole_maps(result, operands[2:])]

    def offset_sources(self, maps: Maps) -> list[Start]:
        return [Start(number, maps[number]) for number in range(2, len(maps))]

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        return FirstInDomain((0, 1))


@dataclass(frozen=True)
class Contraction(Reduction):
    """out[d] is the sum over s of the product of operand[k][maps[k](d, s, r)], in their domains.

    After one operand for each map comes one scalar for each runtime variable.
    """

    maps: tuple[IndexingMap, ...]
    type: ArrayType

    def result_type(self, operands: Types) -> Type:
        require(len(self.maps) > 0, "a contraction needs a map")
        first, shape = self.maps[0], self.type.shape
        values = arrays(operands, len(self.maps) + len(first.runtime))
        for m, x in zip(self.maps, values, strict=False):
            if (len(m.dims), len(m.results)) != (len(shape), x.rank):
                raise ArgumentError(f"{m} does not map the shape {shape} to {x.shape}")
            if (m.ranges, m.runtime) != (first.ranges, first.runtime):
                raise ArgumentError(f"{m} and {first} differ in their range or runtime variables")
        return self.type

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        return [*self.maps, *whole_maps(result, operands[len(self.maps) :])]

    def offset_sources(self, maps: Maps) -> list[Start]:
        return [Start(number, maps[number]) for number in range(len(self.maps), len(maps))]

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        return SumOfProducts(tuple((number,) for number in range(len(self.maps))))
