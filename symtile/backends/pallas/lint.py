"""Checks a grid and a block spec: for blocks out of bounds, and output written never or twice."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from symtile.arguments import Ints, Shape, as_axes, as_int, as_shape
from symtile.backends.pallas.index_maps import tabulate
from symtile.dtypes import Array
from symtile.errors import ArgumentError, ArgumentTypeError, LimitError, UnsupportedError
from symtile.integers import round_up
from symtile.text import point_text

MAX_PIECES = 1 << 24
MAX_EXTENT = 1 << 60


class Finding(NamedTuple):
    """A fault, with an `element` of the array and the grid `points` that show it."""

    kind: Literal["out of bounds", "never written", "written twice"]
    element: Shape
    points: tuple[Shape, ...]
    detail: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


class Findings(list[Finding]):
    """At most one `Finding` of each kind. It is empty, and so false, if the spec is sound."""

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "no faults"


class _SpecAxis(NamedTuple):
    size: int
    step: int  # from an index to an element: the size, or 1 for `pl.Element`
    low: int = 0  # the padding of `pl.Element`, before and after the array
    high: int = 0


def lint_blocks(
    shape: Ints,
    grid: Ints | int,
    block_shape: Any,
    index_map: Callable[..., Any] | None = None,
    *,
    output: bool = True,
    reduction_axes: Ints = (),
    prefetch: Iterable[Any] = (),
) -> Findings:
    """The faults of a block spec on an array of `shape`, each with a witness.

    `block_shape` and `index_map` are as in `pl.BlockSpec`, which may also stand for both. An input
    (`output=False`) is checked only for bounds. A block may be written again by the next grid
    point if that moves only along `reduction_axes`. `prefetch` arrays go to the index map.
    It judges as for a TPU, where a partial last block is in bounds.

    >>> print(lint_blocks((16, 24), (2, 3), (8, 8), lambda i, j: (j, i)))
    out of bounds: grid point (0, 2) takes [16:24, 0:8], but the shape is (16, 24); 2 of 6 points do
    never written: no grid point writes element (0, 16); 128 of 384 elements are left
    """
    extents = as_shape(shape)
    counts = as_shape([grid] if isinstance(grid, int | np.integer) else grid, "grid")
    revisited = as_axes(reduction_axes, "reduction_axes", len(counts))
    if hasattr(block_shape, "index_map") and index_map is None:
        block_shape, index_map = block_shape.block_shape, block_shape.index_map
    axes = _block_axes(block_shape, extents)
    if index_map is not None and not callable(index_map):
        raise ArgumentTypeError(f"index_map must be a function, not {index_map!r:.60}")
    if not isinstance(prefetch, tuple | list):
        raise ArgumentTypeError("prefetch must be a list of arrays", fix="pass [array]")
    indices = tabulate(index_map or (lambda *_: (0,) * len(axes)), counts, len(axes), prefetch)
    blocks = _GridBlocks(extents, counts, axes, indices)
    findings = Findings(blocks.out_of_bounds())
    if output:
        findings += blocks.gaps_and_overlaps(revisited)
    return findings


def _block_axes(block_shape: Any, extents: Shape) -> list[_SpecAxis]:
    entries = [max(1, n) for n in extents] if block_shape is None else block_shape
    if not isinstance(entries, Sequence | np.ndarray) or isinstance(entries, str):
        raise ArgumentTypeError(
            f"block_shape must be a tuple, or a BlockSpec alone, not {block_shape!r:.60}"
        )
    if len(entries) != len(extents):
        raise ArgumentError(
            f"the block shape {tuple(entries)} does not have the rank of the shape {extents}",
            fix="give None for an axis that is squeezed out",
        )
    axes = list(map(_block_axis, entries))
    if max((n for axis in axes for n in (*axis, *extents)), default=0) > MAX_EXTENT:
        raise LimitError(f"an extent or a block size is past {MAX_EXTENT:,}")
    return axes


def _block_axis(entry: Any) -> _SpecAxis:
    """Pallas's classes are known by name, so that plain shapes need no JAX."""
    kind = type(entry).__name__
    if kind in ("NoneType", "Squeezed"):
        return _SpecAxis(1, 1)
    if kind in ("BoundedSlice", "Indirect"):
        raise UnsupportedError(
            f"an axis of {entry} cannot be checked", fix="use pl.Element for its largest slice"
        )
    size = as_int(getattr(entry, "block_size", entry), "a block size", minimum=1)
    if kind == "Element":
        return _SpecAxis(size, 1, *as_shape(entry.padding, "an axis's padding", rank=2))
    return _SpecAxis(size, size)


class _GridBlocks:
    """The block of each grid point, in the order in which they run."""

    def __init__(
        self, extents: Shape, grid: Shape, axes: Sequence[_SpecAxis], indices: Array
    ) -> None:
        self._extents, self._grid, self._axes, self._indices = extents, grid, axes, indices
        self._sizes, steps, lows, _ = np.array(axes, np.int64).reshape(-1, 4).T
        # Indices are clipped to beyond any array, so that the products below do not overflow.
        far = 4 * MAX_EXTENT // steps
        self._starts = indices.clip(-far, far) * steps - lows

    def _point(self, number: int) -> Shape:
        return tuple(map(int, np.unravel_index(number, self._grid)))

    def out_of_bounds(self) -> Iterator[Finding]:
        # A partial last block may pass the end, as Pallas rounds the array up to whole blocks.
        ends = [
            round_up(axis.low + extent + axis.high, axis.size) - axis.low
            for axis, extent in zip(self._axes, self._extents, strict=True)
        ]
        before = self._indices < 0
        beyond = self._starts + self._sizes > np.array(ends, np.int64)
        faulty = np.flatnonzero((before | beyond).any(axis=1))
        if not faulty.size:
            return
        number = int(faulty[0])
        indices = zip(self._indices[number].tolist(), self._axes, strict=True)
        spans = [range(i * a.step - a.low, i * a.step - a.low + a.size) for i, a in indices]
        element = tuple(
            max(span.start, extent) if is_beyond else span.start
            for span, extent, is_beyond in zip(spans, self._extents, beyond[number], strict=True)
        )
        box = ", ".join(f"{span.start}:{span.stop}" for span in spans)
        point = self._point(number)
        detail = (
            f"grid point {point_text(point)} takes [{box}], but the shape is "
            f"{point_text(self._extents)}; {faulty.size:,} of {len(self._starts):,} points do"
        )
        yield Finding("out of bounds", element, (point,), detail)

    def gaps_and_overlaps(self, reduction_axes: Shape) -> Iterator[Finding]:
        if 0 in self._extents:
            return
        pieces = _Pieces(self._extents, self._starts, self._sizes, self._writers(reduction_axes))
        if (element := pieces.first_gap()) is not None:
            total = math.prod(self._extents)
            detail = (
                f"no grid point writes element {point_text(element)}; "
                f"{total - pieces.covered():,} of {total:,} elements are left"
            )
            yield Finding("never written", element, (), detail)
        if (overlap := pieces.first_overlap()) is not None:
            element, writers = overlap
            first, second = map(self._point, writers)
            detail = (
                f"grid points {point_text(first)} and {point_text(second)} "
                f"both write element {point_text(element)}"
            )
            detail += self._hint(*writers, reduction_axes)
            yield Finding("written twice", element, (first, second), detail)

    def _writers(self, reduction_axes: Shape) -> Array:
        """The numbers of the grid points, but for those that add to the previous point's block."""
        numbers = np.arange(len(self._starts))
        if not reduction_axes or not numbers.size:
            return numbers
        accumulates = (self._starts[1:] == self._starts[:-1]).all(axis=1)
        for axis, index in enumerate(np.unravel_index(numbers, self._grid)):
            if axis not in reduction_axes:
                accumulates &= index[1:] == index[:-1]
        return np.flatnonzero(np.append(True, ~accumulates))

    def _hint(self, first: int, second: int, reduction_axes: Shape) -> str:
        """Advice for two grid points that write the same block, if they may be a reduction."""
        pairs = enumerate(zip(self._point(first), self._point(second), strict=True))
        moved = [axis for axis, (a, b) in pairs if a != b]
        if (self._starts[first] != self._starts[second]).any():
            return ""
        if set(moved) <= set(reduction_axes):
            return "; other blocks come between them, so put the reduction's axes last in the grid"
        if second == first + 1:
            return f"; if they accumulate, pass reduction_axes={tuple(moved)}"
        return ""


class _Pieces:
    """The blocks, cut wherever any block starts or ends, so that pieces are equal or disjoint.

    On an axis of 8, the blocks [0:4] and [2:6] give the edges 0, 2, 4, 6 and 8, with four cells
    between them. The first block's pieces are cells 0 and 1, and the second's are 1 and 2. So cell
    1 is written twice, and cell 3 never. Pieces are kept sorted by cell, and then by writer.
    """

    def __init__(self, extents: Shape, starts: Array, sizes: Array, writers: Array) -> None:
        self._edges: list[Array] = []
        cells = np.empty((len(writers), 0), np.int64)
        for extent, all_starts, size in zip(extents, starts.T, sizes, strict=True):
            ends = np.clip([all_starts[writers], all_starts[writers] + size], 0, extent)
            edges = np.unique(np.append(ends, [0, extent]))
            first, stop = np.searchsorted(edges, ends)
            counts = stop - first
            if counts.sum() > MAX_PIECES:
                raise LimitError(
                    f"the blocks overlap in over {MAX_PIECES:,} pieces",
                    fix="check the same index map on a smaller array",
                )
            # Each piece so far splits into one for each of its block's cells, `first` to `stop`.
            own = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - stop, counts)
            cells = np.column_stack([np.repeat(cells, counts, axis=0), own])
            writers = np.repeat(writers, counts)
            self._edges.append(edges)
        order = np.lexsort([writers, *cells.T[::-1]])
        self._cells, self._writers = cells[order], writers[order]
        self._is_first_in_cell = np.ones(len(order), bool)
        self._is_first_in_cell[1:] = (self._cells[1:] != self._cells[:-1]).any(axis=1)

    def _element(self, cell: Iterable[int]) -> Shape:
        return tuple(int(edges[n]) for edges, n in zip(self._edges, cell, strict=True))

    def first_gap(self) -> Shape | None:
        """The first element, in row-major order, that is in no piece."""
        cells = self._cells[self._is_first_in_cell]
        if len(cells) == math.prod(len(edges) - 1 for edges in self._edges):
            return None
        # List the array's first cells in row-major order: the first that is missing is the gap.
        # `np.unravel_index` would refuse an array whose count of cells overflows.
        rest = np.arange(len(cells) + 1)
        expected = np.empty((len(rest), len(self._edges)), int)
        for axis in reversed(range(len(self._edges))):
            rest, expected[:, axis] = np.divmod(rest, len(self._edges[axis]) - 1)
        differing = np.flatnonzero((cells != expected[:-1]).any(axis=1))
        return self._element(expected[differing[0] if differing.size else -1])

    def covered(self) -> int:
        """How many elements are in some piece."""
        cells = self._cells[self._is_first_in_cell]
        volumes = np.ones(len(cells), object)  # Python's integers, which do not overflow
        for edges, column in zip(self._edges, cells.T, strict=True):
            volumes *= np.diff(edges)[column]
        return int(volumes.sum())

    def first_overlap(self) -> tuple[Shape, tuple[int, int]] | None:
        """The first element that is in two pieces, and the first two writers of it."""
        if self._is_first_in_cell.all():
            return None
        at = int(self._is_first_in_cell.argmin())
        return self._element(self._cells[at]), (int(self._writers[at - 1]), int(self._writers[at]))
