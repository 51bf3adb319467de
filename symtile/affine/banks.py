"""Bank conflicts in a GPU's shared memory, for a map from threads to what they read."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from symtile.affine.expr import Atom, Expr, Var
from symtile.affine.grid import count_points, evaluate_box, mask_of_box
from symtile.affine.indexing_map import IndexingMap
from symtile.affine.periods import Periodicity, common_period, periodicity
from symtile.affine.solver.questions import Point
from symtile.affine.solver.reads import flat_position
from symtile.arguments import Ints, as_axes, as_int, as_shape
from symtile.dtypes import ELEMENTS, Array, as_dtype, element_of
from symtile.errors import ArgumentError, UndecidedError

MAX_LISTED_READS = 1 << 22

_BANK_BYTES = 4
_MAX_ACCESS_BYTES = 16
_IDLE = -1


class BankConflict(NamedTuple):
    """The worst access: it takes `ways` turns, as that many different words lie in `bank`.

    `witness` has the point of one thread for each of those words. One way means no conflict.
    """

    ways: int
    bank: int
    witness: tuple[Point, ...]

    def __bool__(self) -> bool:
        return self.ways > 1

    def __repr__(self) -> str:
        if not self:
            return "no conflict"
        points = ", ".join(map(str, self.witness[:4])) + (", ..." if self.ways > 4 else "")
        return f"{self.ways}-way conflict: {points} read different words of bank {self.bank}"


def worst_conflict(
    m: IndexingMap, dtype: DTypeLike, axis: int, vector: int, shape: Ints | None, banks: int
) -> BankConflict:
    """See `IndexingMap.bank_conflicts`."""
    banks, vector = as_int(banks, "banks", minimum=1), as_int(vector, "vector", minimum=1)
    bits = ELEMENTS[element_of(as_dtype(dtype, xla=True))].bits
    if banks not in (16, 32, 64):
        raise ArgumentError(f"banks must be 16, 32 or 64, not {banks}")
    if (bits * vector).bit_count() != 1 or bits * vector > 8 * _MAX_ACCESS_BYTES:
        raise ArgumentError(
            f"a thread cannot read {bits * vector} bits at once",
            fix=f"choose a vector whose size is a power of two, up to {_MAX_ACCESS_BYTES} bytes",
        )
    if m.is_known_empty:
        return BankConflict(0, 0, ())
    thread = m.dims[as_axes([axis], "axis", len(m.dims))[0]]
    words_each = max(1, bits * vector // (8 * _BANK_BYTES))
    lanes = banks // words_each  # wide reads are served in phases, for this many threads each
    row = banks * _BANK_BYTES * 8 // bits  # the elements in one word of every bank
    m = _within_one_period(m.replace(results=[_offset(m, shape)]), thread, lanes, row)

    offsets, is_active = _reads_by_phase(m, thread.index, lanes)
    if (stray := np.argwhere(is_active & ((offsets < 0) | (offsets % vector != 0)))).size:
        point = _point(m, thread.index, lanes, stray[0])
        raise ArgumentError(
            f"{point} reads at the offset {m.evaluate(*point)[0]}",
            cause=f"an offset must not be negative, and must be a multiple of vector={vector}",
        )
    words = np.where(is_active, offsets * bits // (8 * _BANK_BYTES), _IDLE)
    # Threads that read one word share it. Aligned vectors meet in all their banks or in none.
    order = np.argsort(words, axis=-1, kind="stable")
    words = np.take_along_axis(words, order, -1)
    is_new = np.diff(words, axis=-1, prepend=_IDLE) != 0
    phases = np.arange(words.size // lanes).reshape(*words.shape[:-1], 1)
    slots = phases * banks + (words % banks).astype(np.int64)
    counts = np.bincount(slots[is_new], minlength=1)
    worst = int(counts.argmax())
    places = np.argwhere(is_new & (slots == worst))
    witness = [_point(m, thread.index, lanes, [*at[:-1], order[tuple(at)]]) for at in places]
    return BankConflict(len(witness), worst % banks, tuple(sorted(witness)))


def _offset(m: IndexingMap, shape: Ints | None) -> Expr:
    """The place of the element that is read, in a row-major array of `shape`."""
    if shape is None and len(m.results) != 1:
        raise ArgumentError(
            f"the map gives {len(m.results)} indices, and not one offset",
            fix="pass the array's shape, with any padding, or compose the map with its layout",
        )
    if shape is None:
        return m.results[0]
    shape = as_shape(shape, rank=len(m.results))
    if not (answer := m.in_bounds(shape)):
        raise ArgumentError(answer.reason)
    return flat_position(m.results, shape)


def _within_one_period(m: IndexingMap, thread: Var, lanes: int, row: int) -> IndexingMap:
    """`m`, with each variable cut off where all that follows repeats an earlier access.

    An access has the same conflicts when it moves up by whole rows of banks.
    """
    narrowed = {}
    for v in m.variables:
        known: dict[Atom, Periodicity | None] = {}
        repeat = periodicity(m.results[0], v, known)
        masks = common_period([bound.expr for bound in m.constraints], v)
        if repeat and masks and repeat.change >= 0:
            rows = row // math.gcd(row, repeat.change)
            # A phase of threads that starts in the first period may end past it.
            whole, spare = (lanes, lanes) if v is thread else (1, 0)
            period = math.lcm(repeat.period * rows, masks, whole)
            narrowed[v] = v.within(v.lower, min(v.upper, v.lower + period + spare - 1))
    m = m.rebind(narrowed)
    threads = m.dims[thread.index].extent
    if count_points(m.variables) // threads * max(threads, lanes) > MAX_LISTED_READS:
        raise UndecidedError(
            f"the map has over {MAX_LISTED_READS:,} reads before its banks repeat",
            fix="narrow the variables' bounds to one tile",
        )
    return m


def _reads_by_phase(m: IndexingMap, axis: int, lanes: int) -> tuple[Array, Array]:
    """Each offset, and whether it is read. The last two axes are a phase and a thread within it."""
    thread = m.dims[axis]
    variables = [*(v for v in m.variables if v is not thread), thread]
    ends = thread.lower % lanes, -(thread.upper + 1) % lanes
    padding = [(0, 0)] * (len(variables) - 1) + [ends]
    offsets, is_active = (
        np.pad(x, padding).reshape(*x.shape[:-1], -1, lanes)
        for x in (evaluate_box(m.results, variables)[0], mask_of_box(m.constraints, variables))
    )
    return offsets, is_active


def _point(m: IndexingMap, axis: int, lanes: int, place: Any) -> Point:
    """The point behind an index into the arrays of `_reads_by_phase`."""
    thread, (*steps, phase, lane) = m.dims[axis], map(int, place)
    others = [v for v in m.variables if v is not thread]
    values = {v: v.lower + step for v, step in zip(others, steps, strict=True)}
    values[thread] = (thread.lower // lanes + phase) * lanes + lane
    return Point(*(tuple(values[v] for v in group) for group in (m.dims, m.ranges, m.runtime)))
