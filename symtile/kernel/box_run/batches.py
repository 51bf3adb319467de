"""Computes an output tile by tile. Each value exists only on its box, as it would in a kernel.

Many tiles go through each numpy call together. An array here has one leading axis for each digit
of the grid, of size 1 where its tiles are all alike, so what tiles share is computed once.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symtile.analysis.boxes import Boxes, BoxEvaluator, PerTile
from symtile.analysis.nodes import Access, Node
from symtile.analysis.scans import scan_of
from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.graph import operations as ops
from symtile.graph.inline import Value
from symtile.graph.reference import along, apply, computing
from symtile.kernel.box_run.arrays import BoxedArray, points
from symtile.kernel.box_run.compute import LoopSteps, Operands, compute
from symtile.kernel.box_run.grid_digits import MAX_DIGITS, GridDigit, grid_digits, with_values
from symtile.kernel.progress import Progress
from symtile.kernel.symbolic import SymbolicKernel, last_uses

_BATCH_ELEMENTS = 1 << 21
_BATCH_TILES = 1 << 18


class BoxRun:
    """One run of a kernel, at the sizes that `evaluator` has."""

    def __init__(
        self, kernel: SymbolicKernel, evaluator: BoxEvaluator, inputs: Mapping[Value, Array]
    ) -> None:
        self.kernel = kernel
        self.nodes = kernel.analysis.nodes
        self.evaluator = evaluator
        self.inputs = {value: _contiguous(x) for value, x in inputs.items()}
        self.wholes: dict[int, list[Array]] = {}  # the results of constants and opaque operations
        self.schedule = list(last_uses({block: block.operands for block in kernel.operations}))

    def outputs(self, progress: Progress | None) -> list[Array]:
        sizes = self.evaluator.sizes
        grid = self.kernel.analysis.grid(sizes)
        digits = grid_digits({node.access for node in self.nodes}, sizes, grid, self.kernel.rank)
        done, total = 0, math.prod(grid[: self.kernel.rank])
        with computing():
            results = [np.empty(x.type.shape, x.type.dtype) for x in self.kernel.analysis.outputs]
            for batch in self._batches(digits):
                batch.write(results)
                done += batch.count
                if progress:
                    progress(done, total)
        return results

    def _batches(self, digits: list[GridDigit]) -> Iterator["_Batch"]:
        """Cuts the grid until each part's arrays are small, or no longer shrink."""
        counts = {
            place: len(values)
            for place, (axis, values) in enumerate(digits)
            if len(values) > 1 and axis < self.kernel.rank
        }
        excess = math.prod(counts.values()) / _BATCH_TILES
        if len(counts) > MAX_DIGITS:
            excess = max(excess, 2)
        if excess > 1:
            place = max(counts, key=counts.__getitem__)
            parts = _pieces(digits[place].values, excess ** (1 / len(counts)))
        else:
            batch = _Batch(self, digits)
            if (cut := batch.cut()) is None:
                yield batch
                return
            place, parts = cut
        for values in parts:
            yield from self._batches(with_values(digits, place, values))


class _ArraySize(NamedTuple):
    """About the size of one of a node's arrays, and the leading axes along which it varies."""

    node: Node
    elements: int
    axes: frozenset[int]


class _BatchSplit(NamedTuple):
    """The values of the digit at `place`, in parts."""

    place: int
    parts: list[Array]


class _Batch:
    """A part of the grid."""

    def __init__(self, run: BoxRun, digits: list[GridDigit]) -> None:
        self._run = run
        self._places = [place for place, digit in enumerate(digits) if len(digit.values) > 1]
        self._digits = [digits[place] for place in self._places]
        self._lead = len(self._digits)
        self._boxes: dict[tuple[Access, Shape], Boxes] = {}
        self._index: list[PerTile] = [0] * len(run.evaluator.sizes)
        for place, (axis, values) in enumerate(digits):
            is_long = len(values) > 1
            step = (
                along(self._places.index(place), self._lead, values) if is_long else int(values[0])
            )
            self._index[axis] = self._index[axis] + step
        rank = run.kernel.rank
        self._output_axes = {n for n, digit in enumerate(self._digits) if digit.axis < rank}
        self.count = self._tiles(self._output_axes)
        self._array_sizes = sorted(self._estimate_sizes(), key=lambda size: size.elements)
        self._largest = {size.node: size.elements for size in self._array_sizes}

    def _tiles(self, axes: Iterable[int]) -> int:
        return math.prod([len(self._digits[axis].values) for axis in axes])

    def boxes(self, node: Node) -> Boxes:
        """The node's boxes, less what lies outside its array."""
        shape = node.value.type.shape
        if (node.access, shape) not in self._boxes:
            boxes = self._run.evaluator.boxes(node.access, self._index)
            self._boxes[node.access, shape] = boxes.inside(shape)
        return self._boxes[node.access, shape]

    def cut(self) -> _BatchSplit | None:
        """How to cut the batch, if that would shrink large arrays."""
        shrinkable = [size for size in self._array_sizes if size.axes & self._output_axes]
        if not shrinkable or shrinkable[-1].elements <= _BATCH_ELEMENTS // 8:
            return None
        largest = shrinkable[-1]
        axes = sorted(largest.axes & self._output_axes)
        # Every box is padded to the longest, so a few long ones go in a batch of their own.
        volumes = self.boxes(largest.node).volumes(self._lead)
        for axis in axes:
            worst = volumes.max(tuple(n for n in range(self._lead) if n != axis))
            is_short = worst * 4 <= worst.max()
            if is_short.mean() >= 0.5:
                values = self._digits[axis].values
                return _BatchSplit(self._places[axis], [values[is_short], values[~is_short]])
        if largest.elements <= _BATCH_ELEMENTS:
            return None

        def repeated(axis: int) -> tuple[int, int]:
            shared = sum(size.elements for size in self._array_sizes if axis not in size.axes)
            return shared // self._tiles([axis]), axis

        # Other axes take their share of the cuts: square batches repeat the least work.
        axis = min(axes, key=repeated)
        count = (largest.elements / _BATCH_ELEMENTS) ** (1 / len(axes))
        return _BatchSplit(self._places[axis], _pieces(self._digits[axis].values, count))

    def _estimate_sizes(self) -> Iterator[_ArraySize]:
        """Each value on its boxes, and each operand that is read along range variables."""
        varying: dict[Node | None, frozenset[int]] = {None: frozenset()}
        for node in reversed(self._run.nodes):
            boxes = self.boxes(node)
            varying[node] = boxes.varying.union(*[varying[x] for x in node.operands])
            if not node.operands:
                continue
            sizes = boxes.longest
            yield _ArraySize(node, self._tiles(varying[node]) * math.prod(sizes), varying[node])
            for operand, m in zip(node.operands, node.local.maps, strict=True):
                if m.ranges:
                    used = [d.index for d in m.dims if d in m.used_variables]
                    axes = varying[operand].union(*[boxes.axes[n].varying for n in used])
                    axes = varying[node] if m.runtime else axes
                    scan = scan_of(node.value)  # it takes one window for each box
                    spans = [sizes[n] for n in used if not scan or n != scan.axis]
                    spans += [s.extent for s in m.ranges]
                    yield _ArraySize(
                        node, self._tiles(axes & self._output_axes) * math.prod(spans), axes
                    )

    def write(self, results: Sequence[Array]) -> None:
        """Computes this batch's tiles of the outputs."""
        arrays: dict[Node, BoxedArray] = {}
        for block, dead in self._run.schedule:
            node = block.node
            operands = [arrays.get(operand) if operand else None for operand in node.operands]
            if np.any(self.boxes(node).present):
                arrays[node] = self._array(node, operands)
            for operand in dead:
                if not operand.is_output:
                    arrays.pop(operand.node, None)
        for root, result in zip(self._run.kernel.analysis.roots, results, strict=True):
            if root:
                rank = self._lead + result.ndim
                index: Any = points(self.boxes(root), self._lead, rank)
                result[..., *index] = arrays[root].take(index, rank)

    def _array(self, node: Node, arrays: list[BoxedArray | None]) -> BoxedArray:
        value, boxes, run = node.value, self.boxes(node), self._run
        if value in run.inputs:
            return BoxedArray(boxes, run.inputs[value], self._lead, is_whole=True)
        if value.instruction.is_opaque or isinstance(value.operation, ops.Constant):
            if value.order not in run.wholes:
                operands = [
                    _whole(x, array) for x, array in zip(value.operands, arrays, strict=True)
                ]
                run.wholes[value.order] = list(map(_contiguous, apply(value.instruction, operands)))
            return BoxedArray(boxes, run.wholes[value.order][value.leaf], self._lead, is_whole=True)
        return BoxedArray(boxes, self._computed(node, arrays), self._lead)

    def _computed(self, node: Node, arrays: list[BoxedArray | None]) -> Array:
        value, boxes, sizes = node.value, self.boxes(node), self._run.evaluator.sizes
        leading = {digit.axis: position for position, digit in enumerate(self._digits)}
        loops = [
            LoopSteps(leading[axis], sizes[axis]) if axis in leading else None
            for axis in self._run.kernel.analysis.axes_cutting(value)
        ]
        # The windows of even one tile can be huge, so they are taken in slabs.
        has_windows = isinstance(value.operation, ops.ReduceWindow | ops.Convolution)
        count = self._largest[node] // _BATCH_ELEMENTS if has_windows and value.type.rank else 0
        if count <= 1:
            return compute(Operands(node, arrays, boxes, self._lead, loops))
        longest = int(np.argmax(boxes.longest))
        axis, slabs = self._lead + longest, []
        for part in boxes.split(longest, count):
            x = compute(Operands(node, arrays, part, self._lead, loops))
            slabs.append(x.repeat(part.longest[longest] // x.shape[axis], axis))
        return np.concatenate(slabs, axis)


def _pieces(values: Array, count: float) -> list[Array]:
    """`values` in at least `count` parts, and at least two, if there are that many."""
    return np.array_split(values, min(max(math.ceil(count), 2), len(values)))


def _whole(value: Value, array: BoxedArray | None) -> Array:
    shape = value.type.shape
    if array is None:
        return np.empty(shape, value.type.dtype)
    rank = array.lead + len(shape)
    index = [along(axis, rank, np.arange(extent)) for axis, extent in enumerate(shape, array.lead)]
    return np.broadcast_to(array.take(index, rank), (1,) * array.lead + shape).reshape(shape)


def _contiguous(x: Array) -> Array:
    return np.asarray(x, order="C")
