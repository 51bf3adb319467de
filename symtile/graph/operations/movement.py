"""Operations that move elements, to places that are fixed or known only at run time."""

from dataclasses import dataclass

from symtile import indexing
from symtile.affine import IndexingMap, dims_of
from symtile.arguments import Shape
from symtile.errors import ArgumentError
from symtile.graph.graph import ArrayTypes, Maps, Operation, Start, TileRule, Types, whole_maps
from symtile.graph.operations.checks import arrays, require, require_integers
from symtile.graph.operations.tile_rules import FirstInDomain
from symtile.graph.types import ArrayType, Type, same_element
from symtile.indexing import Padding
from symtile.indexing import shapes as shape_of
from symtile.indexing.shapes import Axes, picked, require_axes, require_slice_fits


class Movement(Operation):
    """Each output element is a copy of one element of an operand, by default of the first."""

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        return FirstInDomain((0,))


class Copy(Movement):
    """The first operand, unchanged. Any others only order the execution."""

    def result_type(self, operands: Types) -> Type:
        require(len(operands) > 0, "it needs an operand")
        return operands[0]

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        return [indexing.elementwise(result.shape)]


@dataclass(frozen=True)
class Reshape(Movement):
    shape: Shape

    def result_type(self, operands: Types) -> Type:
        (x,) = arrays(operands, 1)
        return x.with_shape(shape_of.reshape(x.shape, self.shape))

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        return [indexing.reshape(operands[0].shape, self.shape)]


@dataclass(frozen=True)
class Broadcast(Movement):
    """Axis `i` of the operand is axis `axes[i]` of `shape`, and has the same size."""

    shape: Shape
    axes: Axes

    def result_type(self, operands: Types) -> Type:
        (x,) = arrays(operands, 1)
        shape_of.broadcast(x.shape, self.shape, self.axes)
        if x.shape != picked(self.shape, self.axes):
            raise ArgumentError(f"cannot broadcast {x} to {self.shape} without stretching an axis")
        return x.with_shape(self.shape)

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        return [indexing.broadcast(operands[0].shape, self.shape, self.axes)]


@dataclass(frozen=True)
class Transpose(Movement):
    permutation: Axes

    def result_type(self, operands: Types) -> Type:
        (x,) = arrays(operands, 1)
        return x.with_shape(shape_of.transpose(x.shape, self.permutation))

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        return [indexing.transpose(operands[0].shape, self.permutation)]


@dataclass(frozen=True)
class Reverse(Movement):
    axes: Axes

    def result_type(self, operands: Types) -> Type:
        (x,) = arrays(operands, 1)
        require_axes(self.axes, x.rank, "the reversed axes")
        return x

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        return [indexing.reverse(result.shape, self.axes)]


@dataclass(frozen=True)
class Slice(Movement):
    starts: Shape
    limits: Shape
    strides: Shape

    def result_type(self, operands: Types) -> Type:
        (x,) = arrays(operands, 1)
        return x.with_shape(shape_of.slice(x.shape, self.starts, self.limits, self.strides))

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        return [indexing.slice(operands[0].shape, self.starts, self.limits, self.strides)]


@dataclass(frozen=True)
class Concatenate(Movement):
    axis: int

    def result_type(self, operands: Types) -> Type:
        parts = arrays(operands)
        for x in parts:
            if not same_element(x, parts[0]):
                raise ArgumentError(f"{parts[0]} and {x} do not join, as they differ in type")
        return parts[0].with_shape(shape_of.concatenate([x.shape for x in parts], self.axis))

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        return list(indexing.concatenate([x.shape for x in operands], self.axis))

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        return FirstInDomain(tuple(range(len(operands))))


@dataclass(frozen=True)
class Pad(Movement):
    padding: tuple[Padding, ...]

    def result_type(self, operands: Types) -> Type:
        x, fill = arrays(operands, 2)
        if fill.rank or not same_element(x, fill):
            raise ArgumentError(f"the padding value of {x} cannot be {fill}")
        return x.with_shape(shape_of.pad(x.shape, self.padding))

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        return [indexing.pad(operands[0].shape, self.padding), *whole_maps(result, operands[1:])]

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        return FirstInDomain((0, 1))


@dataclass(frozen=True)
class DynamicSlice(Movement):
    """After the array comes a scalar start index for each axis, or one vector of them all."""

    sizes: Shape

    def result_type(self, operands: Types) -> Type:
        x, *starts = arrays(operands)
        _require_slice_at(x, self.sizes, starts)
        return x.with_shape(self.sizes)

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        sliced = indexing.dynamic_slice(operands[0].shape, self.sizes)
        return [sliced, *whole_maps(result, operands[1:])]

    def offset_sources(self, maps: Maps) -> list[Start]:
        return _slice_starts(maps, 1)


class DynamicUpdateSlice(Movement):
    """The operands are the array, the update, and start indices as for `DynamicSlice`."""

    def result_type(self, operands: Types) -> Type:
        x, update, *starts = arrays(operands, at_least=2)
        if not same_element(x, update):
            raise ArgumentError(f"{update} cannot update {x}")
        _require_slice_at(x, update.shape, starts)
        return x

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        maps = indexing.dynamic_update_slice(result.shape, operands[1].shape)
        return [*maps, *whole_maps(result, operands[2:])]

    def offset_sources(self, maps: Maps) -> list[Start]:
        return _slice_starts(maps, 2)

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        return FirstInDomain((1, 0))


@dataclass(frozen=True)
class Gather(Movement):
    """The attributes are XLA's, and `indexing.gather` takes them by the same names."""

    offset_dims: Axes
    collapsed_slice_dims: Axes
    start_index_map: Axes
    index_vector_dim: int
    slice_sizes: Shape
    operand_batching_dims: Axes = ()
    start_indices_batching_dims: Axes = ()

    def result_type(self, operands: Types) -> ArrayType:
        x, indices = arrays(operands, 2)
        require_integers(indices)
        require(list(self.offset_dims) == sorted(self.offset_dims), "offset_dims must ascend")
        return x.with_shape(shape_of.gather(x.shape, indices.shape, **vars(self)))

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        if result.size and 0 in self.slice_sizes:
            # The slice is empty along a collapsed axis, so nothing is read and the result is zero.
            dims, never = dims_of(result.shape), (0, (1, 1))  # 0 in [1, 1]
            return [IndexingMap(dims, [0] * x.rank, constraints=[never]) for x in operands]
        return list(indexing.gather(operands[0].shape, operands[1].shape, **vars(self)))

    def offset_sources(self, maps: Maps) -> list[Start]:
        return _components(1, maps[1], len(maps[0].runtime))


def _require_slice_at(x: ArrayType, sizes: Shape, starts: ArrayTypes) -> None:
    require_slice_fits(x.shape, sizes)
    if [start.shape for start in starts] not in ([()] * x.rank, [(x.rank,)]):
        raise ArgumentError(f"it needs one scalar start index for each axis of {x}")
    for start in starts:
        require_integers(start)


def _slice_starts(maps: Maps, first: int) -> list[Start]:
    """The operands from number `first` on are scalars, or they are one vector."""
    if maps[-1].ranges:
        return _components(first, maps[first], len(maps[0].results))
    return [Start(number, maps[number]) for number in range(first, len(maps))]


def _components(operand: int, m: IndexingMap, count: int) -> list[Start]:
    """The first `count` components of an index vector, over which `m` has its range variable."""
    return [Start(operand, m.substitute({m.ranges[0]: k}, ranges=())) for k in range(count)]
