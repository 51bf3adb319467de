"""Operations that combine many elements into each one: reductions and products."""

from collections.abc import Sequence
from dataclasses import dataclass

from symtile import indexing
from symtile.affine import IndexingMap, as_expr
from symtile.arguments import Shape
from symtile.errors import ArgumentError
from symtile.graph.graph import (
    ArrayTypes,
    Computation,
    Maps,
    Operation,
    TileRule,
    Types,
    whole_maps,
)
from symtile.graph.operations.checks import arrays, common_shape, require, require_call
from symtile.graph.operations.tile_rules import Combine, SumOfProducts
from symtile.graph.types import ArrayType, Type, one_or_tuple, scalars
from symtile.indexing import WindowAxis
from symtile.indexing import shapes as shape_of
from symtile.indexing.shapes import Axes, require_per_axis


class Reduction(Operation):
    """Each output element combines many elements, which range variables count."""


@dataclass(frozen=True)
class Reduce(Reduction):
    """The operands are arrays that are reduced together, and then an initial value for each."""

    axes: Axes
    body: Computation

    def result_type(self, operands: Types) -> Type:
        shape, initial = _reduced_together(operands, self.body)
        return one_or_tuple([x.with_shape(shape_of.reduce(shape, self.axes)) for x in initial])

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        return _with_initial_values(indexing.reduce(operands[0].shape, self.axes), result, operands)

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        return Combine(self.body)


@dataclass(frozen=True)
class ReduceWindow(Reduction):
    """The operands are as for `Reduce`."""

    window: tuple[WindowAxis, ...]
    body: Computation

    def result_type(self, operands: Types) -> Type:
        shape, initial = _reduced_together(operands, self.body)
        return one_or_tuple([x.with_shape(window_positions(shape, self.window)) for x in initial])

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        windows = indexing.reduce_window(operands[0].shape, self.window)
        return _with_initial_values(windows, result, operands)

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        return Combine(self.body)


@dataclass(frozen=True)
class Dot(Reduction):
    """With four operands, the last two are block scales of the first two.

    `element` is the result's type, if that is not the left operand's.
    """

    lhs_contracting: Axes
    rhs_contracting: Axes
    lhs_batch: Axes = ()
    rhs_batch: Axes = ()
    element: str | None = None

    def _attributes(self) -> tuple[Axes, Axes, Axes, Axes]:
        return self.lhs_contracting, self.rhs_contracting, self.lhs_batch, self.rhs_batch

    def result_type(self, operands: Types) -> ArrayType:
        lhs, rhs, *scales = arrays(operands, 4 if len(operands) == 4 else 2)
        shape = shape_of.dot(lhs.shape, rhs.shape, *self._attributes())
        for x, scale in zip((lhs, rhs), scales, strict=False):
            if scale.rank:
                require_per_axis(scale.shape, x.shape, f"the scale {scale}")
                blocks = zip(x.shape, scale.shape, strict=True)
                if any(count == 0 or extent % count for extent, count in blocks):
                    raise ArgumentError(f"the scale {scale} does not cut {x} into equal blocks")
        return ArrayType(self.element or lhs.element, shape)

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        lhs, rhs, *scales = operands
        maps = list(indexing.dot(lhs.shape, rhs.shape, *self._attributes()))
        for m, x, scale in zip(maps[:2], operands, scales, strict=False):
            blocks = zip(m.results, x.shape, scale.shape, strict=False)
            block_index = [e // (n // count) if n else as_expr(0) for e, n, count in blocks]
            maps.append(m.replace(results=block_index))
        return maps

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        return SumOfProducts(((0, 2), (1, 3)) if len(operands) == 4 else ((0,), (1,)))


@dataclass(frozen=True)
class Convolution(Reduction):
    """Axes are listed as (batch, feature, spatial...), the kernel's as (output, input, ...).

    `element` is the result's type, if that is not the input's.
    """

    window: tuple[WindowAxis, ...]
    input_axes: Axes
    kernel_axes: Axes
    output_axes: Axes
    feature_groups: int = 1
    batch_groups: int = 1
    element: str | None = None

    def _attributes(self) -> tuple[tuple[WindowAxis, ...], Axes, Axes, Axes, int, int]:
        axes = self.input_axes, self.kernel_axes, self.output_axes
        return self.window, *axes, self.feature_groups, self.batch_groups

    def result_type(self, operands: Types) -> Type:
        x, kernel = arrays(operands, 2)
        require(1 in (self.feature_groups, self.batch_groups), "one of its group counts must be 1")
        _require_taps(self.window)
        shape = shape_of.convolution(x.shape, kernel.shape, *self._attributes())
        return ArrayType(self.element or x.element, shape)

    def operand_maps(self, result: ArrayType, operands: ArrayTypes) -> Maps:
        return list(indexing.convolution(operands[0].shape, operands[1].shape, *self._attributes()))

    def tile_rule(self, result: ArrayType, operands: ArrayTypes) -> TileRule:
        return SumOfProducts(((0,), (1,)))


def window_positions(shape: Shape, window: Sequence[WindowAxis]) -> Shape:
    """How many times the window fits along each axis."""
    _require_taps(window)
    return shape_of.reduce_window(shape, window)


def _require_taps(window: Sequence[WindowAxis]) -> None:
    require(all(axis.size > 0 for axis in window), "a window's sizes must be positive")


def _reduced_together(operands: Types, body: Computation) -> tuple[Shape, list[ArrayType]]:
    """The shape of the arrays that `body` reduces, and the types of their initial values."""
    values = arrays(operands, at_least=2)
    require(len(values) % 2 == 0, "it needs one initial value for each array")
    reduced, initial = values[: len(values) // 2], values[len(values) // 2 :]
    require(all(value.rank == 0 for value in initial), "its initial values must be scalars")
    require_call(body, initial + scalars(reduced), one_or_tuple(initial))
    return common_shape(reduced), initial


def _with_initial_values(m: IndexingMap, result: ArrayType, operands: ArrayTypes) -> Maps:
    half = len(operands) // 2
    return [m] * half + whole_maps(result, operands[half:])
