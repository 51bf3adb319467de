"""The sizes that are worth trying on a TPU: aligned ones that cut an axis evenly."""

import math

from symtile.affine import Kind
from symtile.backends.pallas.grid import MOST_TAPS
from symtile.backends.pallas.rounding import LANES, alignments
from symtile.integers import ceil_div
from symtile.kernel.body import ir
from symtile.tuning.devices.templates import Templates

_EVEN_SPLITS = 4
_LARGEST_FACTOR = 1 << 12
# How far a size must be from all better ones, if it divides its axis and if it does not.
_DIVISOR_RATIO, _OTHER_RATIO = 1.2, 1.45


def tpu_size_choices(templates: Templates) -> list[list[int]]:
    first = templates.first
    multiples, units = [1] * len(templates.axes), [set[int]() for _ in templates.axes]
    offsets = (x for x in first.statements if isinstance(x, ir.Offset))
    indices = set(ir.reachable(offsets))  # they go to scalar memory, which has no tiling
    for access in (x for x in first.accesses if x not in indices):
        array = access.array.type
        wanted = alignments(array.rank, array.element) if array.rank != 1 else (LANES,)
        for e, extent, multiple in zip(access.index, array.shape, wanted, strict=True):
            numbers = first.tuned_axes(tuple(v for v in access.lanes if e.coefficient(v)))
            for number in numbers:
                if extent >= templates.axes[number].extent and len(numbers) == 1:
                    multiples[number] = max(multiples[number], multiple)
        for stride in first.patterns[access].strides:
            if stride.axis in first.numbers and stride.unit > 1:
                units[first.numbers[stride.axis]].add(stride.unit)
    choices = list(map(_sizes_along, templates.extents.tolist(), multiples, units))
    for number in _head_axes(templates):
        choices[number] = sorted({1, *choices[number]})
    taps = _overlapping_windows(templates)
    return [[1] if number in taps else sizes for number, sizes in enumerate(choices)]


def _head_axes(templates: Templates) -> set[int]:
    """Short axes on the sublanes of a dot's result, as the heads of `[tokens, heads, width]` are.

    A tile of several heads is shuffled to make matrices, which may cost more than copying the
    arrays so that a block can be one head.
    """
    first = templates.first
    if not any(isinstance(x, ir.DotLanes) for x in first.statements):
        return set()
    stores = (x for x in first.accesses if isinstance(x, ir.Store) and len(x.index) > 2)
    axes = (first.axis_of[v] for x in stores for v in x.index[-2].variables)
    return {first.numbers[x] for x in axes if x in first.numbers and x.extent <= LANES}


def _overlapping_windows(templates: Templates) -> set[int]:
    """The short axes of loops along which windows overlap. A tile with several taps is a gather."""
    first, found = templates.first, set()
    for e in (e for access in first.accesses for e in access.index):
        lanes = (v for v in e.variables if v.kind is Kind.RANGE and e.coefficient(v))
        steps = {n: abs(e.coefficient(v)) for v in lanes for n in first.tuned_axes((v,))}
        for number, step in steps.items():
            extent, loop, _ = templates.axes[number]
            others = (k for n, k in steps.items() if templates.axes[n].loop != loop)
            if loop is not None and extent <= MOST_TAPS and any(k < step * extent for k in others):
                found.add(number)
    return found


def _sizes_along(extent: int, multiple: int, units: set[int]) -> list[int]:
    """Multiples of `multiple`. Those that hold whole `units` of a reshape, such as heads, go first.

    Among each kind come those that divide the axis, then powers of two, then nearly even splits. A
    size is left out if an earlier one is close to it.
    """
    sizes = {extent}
    for grain in sorted({multiple, *(math.lcm(multiple, n) for n in units)}, reverse=True):
        count = ceil_div(extent, grain)
        low = [n for n in range(1, min(math.isqrt(count), _LARGEST_FACTOR) + 1) if count % n == 0]
        divisors = sorted({*low, *(count // n for n in low)}, key=lambda n: (n.bit_count(), n))
        others = [1 << n for n in range(count.bit_length())]
        others += [ceil_div(count, n) for n in range(2, _EVEN_SPLITS + 1)]
        for counts, ratio in ((divisors, _DIVISOR_RATIO), (others, _OTHER_RATIO)):
            for size in (min(n * grain, extent) for n in counts):
                if all(max(size / n, n / size) >= ratio for n in sizes):
                    sizes.add(size)
    return sorted(sizes)
