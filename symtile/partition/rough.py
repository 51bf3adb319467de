"""A rough time for a kernel, from its structure alone, in a fraction of a millisecond.

The search compares thousands of kernels, and the device model can rank the tilings of only a few.
This is a roofline that pays for recomputation: a value is computed, or loaded, once for each tile
along every axis that its index does not vary with. It picks the candidates, and is never reported.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symtile.graph import operations as ops
from symtile.graph.types import ArrayType
from symtile.partition.digits import AxisDigit, Loop, Outline, Outlines
from symtile.partition.forms import Form
from symtile.partition.rates import Rates
from symtile.partition.regions import Entry, Structure

MOST_VALUES = 400
"""The most values that a kernel may compute, where each way of reading one counts."""
MOST_LOOP_AXES = 7
"""The most axes that a kernel's loops may have. Each is one more size to search for."""

_LONGEST_WHOLE_LOOP = 256
_LOOP_STEP = 64
_CONTIGUOUS_BYTES = 64
_UNMASKED_SHARE = 0.6
"""The share of a loop's steps that a mask of indices is taken to leave, as a causal one does."""
_SLOWDOWN_OF_A_NESTED_PRODUCT = 2
"""For each product in a chain after the second. Whole operands then stay live, so tiles shrink."""


class RoughTime(NamedTuple):
    """`busy` is the share of the cores that have a program."""

    seconds: float
    busy: float = 1
    flops: float = 0


class _Use(NamedTuple):
    """A value at one outline, which is needed at so many points of the loops around it."""

    place: int
    form: Form
    outline: Outline
    points: float
    loop: Loop | None


class RoughModel:
    def __init__(self, rates: Rates) -> None:
        self._rates = rates
        self._outlines = Outlines()
        self.repetitions = functools.cache(self._repetitions)
        self._seconds_of = functools.cache(rates.seconds_of)

    def time(self, structure: Structure) -> RoughTime:
        """Infinite if no grid covers the outputs, or if the kernel is past the limits above."""
        costs = self._costs(structure)
        if not costs:
            return RoughTime(math.inf)
        best, launch = costs.best(), self._rates.launch
        slowdown = _SLOWDOWN_OF_A_NESTED_PRODUCT ** max(_nested_products(structure) - 2, 0)
        return best._replace(seconds=launch + (best.seconds - launch) * slowdown)

    def _repetitions(self, structure: Structure) -> dict[int, float]:
        """For the place of each value that is computed, about how many times over it is."""
        costs = self._costs(structure)
        return costs.repetitions() if costs and costs.best() else {}

    def _costs(self, structure: Structure) -> "_Costs | None":
        outputs = [structure.entries[place][0].value.type for place in structure.outputs]
        shape = max(outputs, key=lambda array: (array.size, array.rank)).shape
        found = self._uses(structure, shape) if len(structure.entries) <= MOST_VALUES else None
        if found is None:
            return None
        uses, rows = found
        written = sum(array.size * _element_bytes(array) for array in outputs)
        return _Costs(self._rates, self._seconds_of, shape, uses, rows, written)

    def _uses(
        self, structure: Structure, shape: Sequence[int]
    ) -> tuple[list[_Use], list[int]] | None:
        """Every use, users first, and the axes along which a program loops over whole rows."""
        entries, outlines = structure.entries, self._outlines
        needed: list[dict[Outline, tuple[Loop, ...]]] = [{} for _ in entries]
        uses: list[_Use] = []
        loops: set[Loop] = set()
        reduced: set[int] = set()
        varied: set[object] = set()
        masked: set[Loop] = set()
        for place in reversed(range(len(entries))):
            form, *operands = entries[place]
            array = form.value.type
            if not array.size:
                continue
            if place in structure.outputs:
                if (placement := _placement(array.shape, shape)) is None:
                    return None
                if not any(not x.loops and _is_plain(x) for x in needed[place]):
                    needed[place][outlines.on_grid(array.shape, placement)] = ()
            for outline, around in needed[place].items():
                points, loop = outline.loop_points, None
                for outer in around:
                    if outer not in outline.loops:
                        points *= math.prod(outer[0]) / _LOOP_STEP
                if operands:
                    reads, loop = outlines.of_operands(form, outline)
                    if loop:
                        loops.add(loop)
                        if not outline.loops:
                            reduced.update(loop[0])
                            varied.update(digit.axis for digit in outline.on_grid)
                        if math.prod(loop[0]) > _LONGEST_WHOLE_LOOP:
                            around = (*around, loop)
                    for operand, read in zip(operands, reads, strict=False):
                        inner = around
                        while inner and inner[-1] not in read.loops:  # it is made before the loop
                            inner = inner[:-1]
                        needed[operand].setdefault(read, inner)
                if outline.on_grid and len(operands) == 3 and _is_index_mask(entries, place):
                    masked.update(x for x in around if x in outline.loops)
                uses.append(_Use(place, form, outline, points, loop))
            if len(uses) > MOST_VALUES:
                return None
        if sum(extent > 1 for extents, _ in loops for extent in extents) > MOST_LOOP_AXES:
            return None
        for number, use in enumerate(uses if masked else ()):
            if use.loop in masked or not masked.isdisjoint(use.outline.loops):
                uses[number] = use._replace(points=use.points * _UNMASKED_SHARE)
        return uses, [n for n, extent in enumerate(shape) if n not in varied and extent in reduced]


class _Costs:
    """The time of a kernel as a function of its tile, which has a size for each of some digits.

    The grid's axes are cut wherever an outline cuts them. A set of those digits is a bit mask.
    """

    def __init__(
        self,
        rates: Rates,
        seconds_of: Callable[[Form], float],
        shape: Sequence[int],
        uses: list[_Use],
        rows: list[int],
        written: int,
    ) -> None:
        self._rates, self._uses = rates, uses
        outlines = dict.fromkeys(use.outline for use in uses)
        digits = _finest_digits(shape, [x for outline in outlines for x in outline.on_grid])
        self._extents = [digit.high / digit.low for digit in digits]
        self._masks = {outline: _mask(outline.on_grid, digits) for outline in outlines}
        self._in_rows = sum(1 << n for n, digit in enumerate(digits) if digit.axis in rows)
        self._tile = [1.0] * len(digits)  # the least that it may be
        self._tiles: dict[int, float] = {}  # how many there are along each digit of the grid
        self._work: dict[int, list[float]] = {}  # seconds of loads and of arithmetic, by mask
        self._held: dict[int, float] = {}  # elements of accumulators for each point of a tile
        points = {mask: self._product(self._extents, mask) for mask in self._masks.values()}
        read: dict[int, float] = {}
        for use in uses:
            mask, array = self._masks[use.outline], use.form.value.type
            work = self._work.setdefault(mask, [0.0, 0.0])
            if use.form.is_input:
                size = _element_bytes(array)
                work[0] += points[mask] * use.points * size / rates.cache_bandwidth
                touched = read.get(use.place, 0) + points[mask] * use.outline.loop_points * size
                read[use.place] = min(touched, array.size * size)
                self._load_contiguous_runs(use.outline, size, digits)
            else:
                work[1] += points[mask] * use.points * seconds_of(use.form)
            if use.loop:
                # A result within a loop is an operand there too, which takes room of its own.
                held = min(use.outline.loop_points, _LOOP_STEP) * (2 if use.outline.loops else 1)
                self._held[mask] = self._held.get(mask, 0) + held
        self._memory = (sum(read.values()) + written) / rates.bandwidth

    def _load_contiguous_runs(self, outline: Outline, size: int, digits: list[AxisDigit]) -> None:
        """Starts the tile wide enough along an input's last axis to use whole sectors of memory."""
        last = next((x.digits[-1] for x in reversed(outline.index) if x.digits), None)
        for n, digit in enumerate(digits):
            if last and digit[:2] == last[:2] and outline.loops:
                self._tile[n] = max(self._tile[n], min(self._extents[n], _CONTIGUOUS_BYTES / size))

    @staticmethod
    def _product(factors: Sequence[float], mask: int) -> float:
        return math.prod([factor for n, factor in enumerate(factors) if mask >> n & 1])

    def best(self) -> RoughTime:
        """Doubles the tile along the digit that saves most, for as long as it fits and helps."""
        rates, extents, tile = self._rates, self._extents, self._tile
        free = [n for n in range(len(tile)) if not self._in_rows >> n & 1]
        tiles = {n: extents[n] / tile[n] for n in free}
        terms = [
            ([n for n in free if not mask >> n & 1], loads, arithmetic)
            for mask, (loads, arithmetic) in self._work.items()
            if loads or arithmetic
        ]
        held = [([n for n in free if mask >> n & 1], size) for mask, size in self._held.items()]
        held = held or [(free, 1.0)]
        best = RoughTime(math.inf)
        while True:
            loading = computing = 0.0
            savings = dict.fromkeys(free, 0.0)
            for repeating, loads, arithmetic in terms:
                times = math.prod([tiles[n] for n in repeating])
                loading += loads * times
                computing += arithmetic * times
                for n in repeating:
                    savings[n] += (loads + arithmetic) * times
            busy = min(math.prod(tiles.values()) / rates.cores, 1)
            seconds = rates.launch + _overlapped(self._memory, loading, computing) / busy
            if seconds > best.seconds * 0.995:
                break
            best, self._tiles = RoughTime(seconds, busy), dict(tiles)
            sizes = [size * math.prod([extents[n] / tiles[n] for n in x]) for x, size in held]
            room = rates.tile_elements - sum(sizes)
            for n in sorted(free, key=lambda n: -savings[n]):
                added = sum(size for (x, _), size in zip(held, sizes, strict=True) if n in x)
                if tiles[n] > 1 and added * (min(tiles[n], 2) - 1) <= room:
                    tiles[n] = max(tiles[n] / 2, 1)
                    break
        products = (use for use in self._uses if use.form.flops)
        return best._replace(flops=sum(use.form.flops * self._elements(use) for use in products))

    def _elements(self, use: _Use) -> float:
        """How many the whole grid computes, at the tile that `best` chose."""
        mask = self._masks[use.outline]
        tiles = math.prod(count for n, count in self._tiles.items() if not mask >> n & 1)
        return self._product(self._extents, mask) * use.points * tiles

    def repetitions(self) -> dict[int, float]:
        """How many times over each value is computed, once `best` has chosen the tile."""
        times: dict[int, float] = {}
        for use in self._uses:
            if not use.form.is_input:
                share = self._elements(use) / use.form.value.type.size
                times[use.place] = times.get(use.place, 0) + share
        return times


def _overlapped(memory: float, loading: float, computing: float) -> float:
    """Nearly the largest of the three. The others count a little, so that any saving shows."""
    return float((memory**3 + loading**3 + computing**3) ** (1 / 3))


def _element_bytes(array: ArrayType) -> int:
    return max(array.bits // 8, 1)


def _nested_products(structure: Structure) -> int:
    """The most dots and convolutions on one path through the kernel."""
    depths: list[int] = []
    for form, *operands in structure.entries:
        depths.append(bool(form.flops) + max(map(depths.__getitem__, operands), default=0))
    return max(depths)


def _is_index_mask(entries: Sequence[Entry], place: int) -> bool:
    """Whether the entry is a select whose condition reads no input."""
    form, *operands = entries[place]
    pending = set(operands[:1])
    for earlier in reversed(range(place)):
        if earlier in pending:
            if entries[earlier][0].is_input:
                return False
            pending.update(entries[earlier][1:])
    return bool(form.value.operation == ops.Elementwise("select"))


def _is_plain(outline: Outline) -> bool:
    """Whether each axis of the value lies along one whole axis of the grid."""
    return all(
        not shift and len(x) <= 1 and all(d.low == 1 for d in x) for x, shift, _ in outline.index
    )


def _placement(shape: Sequence[int], grid: Sequence[int]) -> list[int | None] | None:
    """For each axis of an output, one of the grid with the same extent."""
    placement: list[int | None] = []
    for axis, extent in enumerate(shape):
        free = [n for n, x in enumerate(grid) if x == extent and n not in placement]
        if extent > 1 and not free:
            return None
        placement.append(None if extent == 1 else axis if axis in free else free[0])
    return placement


def _finest_digits(shape: Sequence[int], digits: Sequence[AxisDigit]) -> list[AxisDigit]:
    ends: list[set[float]] = [{1, max(extent, 1)} for extent in shape]
    for axis, low, high in digits:
        assert isinstance(axis, int)
        ends[axis].update((low, high))
    return [
        AxisDigit(axis, low, high)
        for axis, cuts in enumerate(ends)
        for low, high in itertools.pairwise(sorted(cuts))
    ]


def _mask(digits: Sequence[AxisDigit], finest: Sequence[AxisDigit]) -> int:
    mask = 0
    for axis, low, high in digits:
        for n, digit in enumerate(finest):
            if digit.axis == axis and low <= digit.low and digit.high <= high:
                mask |= 1 << n
    return mask
