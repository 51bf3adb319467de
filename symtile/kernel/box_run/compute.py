"""Computes one value on its boxes, from its operands on theirs."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symtile.affine import Expr, IndexingMap, dims_of, domain_mask
from symtile.analysis.boxes import Boxes
from symtile.analysis.nodes import Node
from symtile.analysis.scans import Scan, scan_of
from symtile.dtypes import Array
from symtile.graph.graph import Computation
from symtile.graph.operations.tile_rules import (
    Apply,
    Combine,
    FirstInDomain,
    Position,
    Reinterpret,
    SumOfProducts,
)
from symtile.graph.reference import along, apply, as_indices
from symtile.graph.reference.arithmetic import (
    as_factor,
    contract,
    fold,
    fold_commutative,
    masked,
    neutral_value,
)
from symtile.graph.reference.elements import convert, reinterpret, widest
from symtile.integers import ceil_div
from symtile.kernel.box_run.arrays import BoxedArray, extended, points, poison, window_totals


class LoopSteps(NamedTuple):
    """A range variable that leading axis `axis` steps through, `size` values at a time."""

    axis: int
    size: int


class Operands:
    """A node's operands at the points of its boxes. The axes are the grid's, dims, then ranges."""

    def __init__(
        self,
        node: Node,
        arrays: Sequence[BoxedArray | None],
        boxes: Boxes,
        lead: int,
        loops: Sequence[LoopSteps | None],
    ) -> None:
        self.node = node
        self._arrays = arrays
        self._boxes = boxes
        self._lead = lead
        self._loops = dict(enumerate(loops))
        ranges = max((m.ranges for m in node.local.maps), key=len, default=())
        self.rule = node.value.tile_rule
        # A range variable that only lists the components of an offset gets no axis.
        has_ranges = isinstance(self.rule, Combine | SumOfProducts | Reinterpret)
        self.extents = tuple(s.extent for s in ranges) if has_ranges else ()
        self._first_range = lead + node.value.type.rank
        self._rank = self._first_range + len(self.extents)

    def __len__(self) -> int:
        return len(self._arrays)

    @functools.cached_property
    def dims(self) -> list[Array]:
        return points(self._boxes, self._lead, self._rank)

    @functools.cached_property
    def _ranges(self) -> list[Array]:
        arrays = []
        for number, extent in enumerate(self.extents):
            axis, loop = self._first_range + number, self._loops.get(number)
            values = along(axis, self._rank, np.arange(loop.size if loop else extent))
            if loop:
                corners = along(loop.axis, self._rank, np.arange(0, extent, loop.size))
                values = np.minimum(corners + values, extent - 1)
            arrays.append(values)
        return arrays

    @functools.cached_property
    def _runtime(self) -> list[Array]:
        return [as_indices(self._take(*start)) for start in self.node.local.starts]

    def _bind(self, m: IndexingMap) -> dict[Any, Any]:
        values = dict(zip(m.dims, self.dims, strict=True))
        values.update(zip(m.ranges, self._ranges if m.ranges else (), strict=True))
        for variable, start in zip(m.runtime, self._runtime if m.runtime else (), strict=True):
            values[variable] = np.clip(start, *variable.bounds)
        return values

    def _take(self, number: int, m: IndexingMap) -> Array:
        boxed = self._arrays[number]
        if boxed is None:
            return extended(poison(self.node.value.operands[number].type.dtype), self._rank)
        if boxed.boxes is self._boxes and not boxed.is_whole and m.results == m.dims:
            return extended(boxed.data, self._rank)
        values = self._bind(m)
        return boxed.take([e.evaluate(values) for e in m.results], self._rank)

    def values(self, number: int) -> Array:
        return self._joined(self._take(number, self.node.local.maps[number]))

    def mask(self, number: int) -> Array | None:
        """Where an operand's map is in its domain, or None if it is so everywhere."""
        m = self.node.local.maps[number]
        if not m.constraints and tuple(d.extent for d in m.dims) == self.node.value.type.shape:
            return None
        return self._joined(extended(domain_mask(m, self._bind(m)), self._rank))

    def values_or(self, number: int, fill: Array) -> Array:
        """An operand's values, with `fill` where its map is masked."""
        inside = self.mask(number)
        if inside is None:
            return self.values(number)
        if not inside.any():
            return extended(fill, self._rank)
        values = self.values(number)
        return np.where(inside, values, fill.astype(values.dtype))

    def scanned(self, scan: Scan) -> Array:
        """The scan of the first operand. The elements of a box share their row, and their work.

        Each step of a loop totals its own part of the windows. It cannot borrow from another step,
        whose box may hold the same element without needing it, and so without its value.
        """
        (extent,), loop = self.extents, self._loops.get(0)
        width = loop.size if loop else extent
        corners = along(loop.axis if loop else 0, self._rank, np.arange(0, extent, width))
        first = self.dims[scan.axis].min(self._lead + scan.axis, keepdims=True)
        starts = self.dims[scan.axis] - first
        row = first + corners - (0 if scan.reverse else extent - 1)
        row = row + np.arange(starts.max() + width)
        boxed, initial = self._arrays[0], widest(self.values(1))
        assert boxed is not None
        index = [*self.dims[: scan.axis], row, *self.dims[scan.axis + 1 :]]
        terms = widest(boxed.take(index, self._rank))
        neutral = neutral_value(scan.function, initial).astype(terms.dtype)
        terms = np.where((row >= 0) & (row < extent), terms, neutral)
        totals = window_totals(scan.function, terms, starts, width)
        if rest := extent % width:
            last = window_totals(scan.function, terms, starts, rest)
            totals = np.where(corners + width > extent, last, totals)
        by_step = totals.swapaxes(loop.axis, -1) if loop else totals
        return fold_commutative(scan.function, by_step, initial[..., 0], 1, None)

    def _joined(self, x: Array) -> Array:
        """x with the steps of each tiled range variable laid end to end on its own axis."""
        for number, loop in self._loops.items():
            axis, extent = self._first_range + number, self.extents[number]
            if loop and (x.shape[loop.axis], x.shape[axis]) != (1, 1):
                shape = list(x.shape)
                shape[loop.axis], shape[axis] = ceil_div(extent, loop.size), loop.size
                x = np.moveaxis(np.broadcast_to(x, shape), loop.axis, axis - 1)
                shape[loop.axis], shape[axis] = 1, shape[loop.axis] * loop.size
                x = x.reshape(shape).take(np.arange(extent), axis)
        return x


def compute(operands: Operands) -> Array:
    """The node's value on its boxes, by its tile rule."""
    value = operands.node.value
    match operands.rule:
        case Apply():
            result = apply(value.instruction, [operands.values(n) for n in range(len(operands))])[0]
        case Position(axis):
            result = operands.dims[axis]
        case FirstInDomain(numbers):
            result = np.zeros((), value.type.dtype)
            for number in reversed(numbers):
                result = operands.values_or(number, result)
        case Reinterpret(part):
            result = _reinterpreted(operands, part)
        case Combine() if scan := scan_of(value):
            result = operands.scanned(scan)
        case Combine(body):
            result = _combined(operands, body)
        case SumOfProducts(factors):
            result = _sum_of_products(operands, factors)
        case _:
            raise AssertionError(f"{value.instruction.label} is computed whole, not on boxes")
    return convert(result, value.type.element)


def _reinterpreted(operands: Operands, part: Expr) -> Array:
    value = operands.node.value
    (source,), element = value.operand_types, value.type.element
    x = convert(operands.values_or(0, np.zeros((), source.dtype)), source.element)
    if operands.extents:  # the last axis lists the narrow elements that make one wide element
        x = np.broadcast_to(x, x.shape[:-1] + operands.extents)
        return reinterpret(x, element)[..., 0]
    parts = reinterpret(x[..., None], element)
    chosen = part.evaluate(dict(zip(dims_of(value.type.shape), operands.dims, strict=True)))
    return np.take_along_axis(parts, extended(np.asarray(chosen), parts.ndim), -1)[..., 0]


def _combined(operands: Operands, body: Computation) -> Array:
    half, count = len(operands) // 2, len(operands.extents)
    values, inside = [operands.values(number) for number in range(2 * half)], operands.mask(0)
    shapes = [x.shape[: x.ndim - count] for x in (*values, inside) if x is not None]
    kept = tuple(map(max, zip(*shapes, strict=True)))
    arrays = [np.broadcast_to(x, kept + operands.extents) for x in values[:half]]
    initial = [x.reshape(x.shape[: len(kept)]) for x in values[half:]]
    return np.asarray(fold(body, arrays, initial, count, inside)[operands.node.value.leaf])


def _sum_of_products(operands: Operands, factors: Sequence[Sequence[int]]) -> Array:
    result = operands.node.value.type
    numbers = [number for factor in factors for number in factor]
    values = [as_factor(operands.values(number), result) for number in numbers]
    terms = dict(zip(numbers, masked(values, list(map(operands.mask, numbers))), strict=True))
    products = [functools.reduce(np.multiply, [terms[n] for n in factor]) for factor in factors]
    return contract(products, operands.extents, result.dtype)
