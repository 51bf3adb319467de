"""Operations that read the same bits under another type, shape or layout."""

from dataclasses import dataclass

from symtile import indexing
from symtile.affine import IndexingMap, Kind, as_expr, dims_of
from symtile.errors import ArgumentError
from symtile.graph.graph import ArrayTypes, Maps, Operation, TileRule, Types
from symtile.graph.operations.checks import arrays
from symtile.graph.operations.movement import Movement
from symtile.graph.operations.tile_rules import FirstInDomain, Reinterpret
from symtile.graph.types import ArrayType, Type
from symtile.indexing import Layout


@dataclass(frozen=True)
class Bitcast(Movement):
    """The operand's memory, read as `type` with its layout."""

    type: ArrayType

    def layouts(self, x: ArrayType) -> tuple[Layout, Layout]:
        """The layouts under which `x` and the result fill the same memory.

        Tiles count only if the two buffers then have the same size, padding included.
        """
        result = self.type
        if "token" in (x.kind, result.kind):
            raise ArgumentError(f"{x} cannot be read as {result}, as a token has no memory")
        layout, out_layout = x.physical_layout, result.physical_layout
        if (layout.tiles or out_layout.tiles) and x.buffer_bits == result.buffer_bits:
            return layout, out_layout
        has_same_bits = x.size * x.bits == result.size * result.bits and _widths_divide(x, result)
        if not has_same_bits and x.size != result.size:
            raise ArgumentError(f"{x} and {result} do not fill the same memory")
        return Layout(layout.minor_to_major), Layout(out_layout.minor_to_major)

    def result_type(self, operands: Types) -> Type:
        self.layouts(*arrays(operands, 1))
        return self.type

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        (x,) = operands
        layout, out_layout = self.layouts(x)
        if x.bits == result.bits or x.size == result.size:
            return [indexing.bitcast(x.shape, result.shape, layout, out_layout)]
        to_memory = indexing.to_physical(result.shape, out_layout)
        (offset,) = to_memory.results
        parts = dims_of([result.bits // x.bits] if x.bits < result.bits else [], Kind.RANGE)
        slot = sum(parts, offset * result.bits // x.bits)
        to_slot = to_memory.replace(results=[slot], ranges=parts)
        return [to_slot.then(indexing.from_physical(x.shape, layout))]

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        (x,) = operands
        if x.element == result.element:
            return FirstInDomain((0,))
        if not 0 < result.bits < x.bits:
            return Reinterpret(as_expr(0))
        (offset,) = indexing.to_physical(result.shape, self.layouts(x)[1]).results
        return Reinterpret(offset % (x.bits // result.bits))


@dataclass(frozen=True)
class BitcastConvert(Operation):
    """The bits of each element as the type `element`. The narrower type has an extra last axis."""

    element: str

    def result_type(self, operands: Types) -> Type:
        (x,) = arrays(operands, 1)
        result = ArrayType(self.element, x.shape)
        if not _widths_divide(x, result):
            raise ArgumentError(f"{x} cannot be read as {self.element}")
        if result.bits < x.bits:
            return result.with_shape((*x.shape, x.bits // result.bits))
        if result.bits == x.bits:
            return result
        parts = result.bits // x.bits
        if x.shape[-1:] != (parts,):
            raise ArgumentError(f"{x} needs a last axis of {parts} to be read as {self.element}")
        return result.with_shape(x.shape[:-1])

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        (x,), dims = operands, dims_of(result.shape)
        parts = dims_of(x.shape[result.rank :], Kind.RANGE)
        return [IndexingMap(dims, dims[: x.rank] + parts, ranges=parts)]

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        is_narrower = result.rank > operands[0].rank
        return Reinterpret(dims_of(result.shape)[-1] if is_narrower else as_expr(0))


def _widths_divide(a: ArrayType, b: ArrayType) -> bool:
    """Whether an element of the wider type is a whole number of elements of the narrower."""
    narrow, wide = sorted((a.bits, b.bits))
    return narrow > 0 and wide % narrow == 0
