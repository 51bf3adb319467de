"""The bytes that any kernel must read: each element that the output depends on, once."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from symtile.affine import (
    MAX_ENUMERATION,
    Attempt,
    Bound,
    Effort,
    IndexingMap,
    Interval,
    Kind,
    ReadSet,
    Var,
    connected,
    flat_position,
    range_size,
    simplify,
    substitution,
)
from symtile.analysis.nodes import Access, Node
from symtile.analysis.tile_analysis import TileAnalysis
from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.integers import ceil_div
from symtile.tuning.masks import at_first_offsets

_STEPS = 5_000_000
_STEPS_PER_EXPRESSION = 25
_PAIRS_PER_STEP = 4
_ROWS_PER_STEP = 10


def minimum_bytes(analysis: TileAnalysis) -> int | None:
    """The bytes of the input elements that the output depends on; None if that is unknown."""
    effort = Effort(_STEPS)
    with Attempt():
        inputs = filter(None, analysis.input_nodes)
        return ceil_div(sum(_least_bits(nodes, effort) for nodes in inputs), 8)
    return None


def _least_bits(nodes: Sequence[Node], effort: Effort) -> int:
    """For the nodes of one input. Raises `UndecidedError`."""
    array = nodes[0].value.type
    counts = []
    for node in nodes:
        counts.append(_count_access(node.access, effort))
        if counts[-1] >= array.size:
            return array.size * array.stored_bits
    maps = [at_first_offsets(node.map) for node, n in zip(nodes, counts, strict=True) if n]
    union = _count_union(maps, array.shape, effort) if len(maps) > 1 else 0
    return max(union, *counts) * array.stored_bits


def _count(m: IndexingMap, effort: Effort) -> int:
    effort.spend(_STEPS_PER_EXPRESSION * (len(m.results) + 4 * len(m.constraints)))
    return ReadSet.of(m.simplify()).count(effort.share())


def _count_access(access: Access, effort: Effort) -> int:
    """The elements that one map reads. A gather counts as if no two of its indices were equal."""
    count = _count(at_first_offsets(access.map), effort)
    offsets = max((_count_access(source.access, effort) for source in access.sources), default=1)
    return count if offsets == 1 else min(count * offsets, _count(access.map, effort))


def _count_union(maps: Sequence[IndexingMap], shape: Shape, effort: Effort) -> int:
    """The elements that some map reads.

    The axes fall into groups that no map links, and a map reads an element if it reads its
    position in each group. So the positions of each group are counted by their readers, a set of
    maps held as a bit mask. If 3 rows are read by {A, B} and 5 columns by {B, C}, then those 15
    elements are read by {B}.
    """
    reads = [ReadSet(m.results, m.constraints) for m in maps]
    parts_of_axis: list[list[ReadSet]] = [[] for _ in shape]
    for axes, part in chain.from_iterable(read.parts for read in reads):
        for axis in axes:
            parts_of_axis[axis].append(part)
    everyone, nobody = (1 << len(maps)) - 1, 0
    elements = Counter({everyone: 1})
    for group in connected(range(len(shape)), parts_of_axis.__getitem__):
        positions = _by_readers([_flattened(read, group, shape) for read in reads], effort)
        if positions is None:
            return _by_intersections(maps, effort)
        joint: Counter[int] = Counter()
        for readers, position_count in positions.items():
            effort.spend(len(elements) // _PAIRS_PER_STEP)
            for earlier_readers, element_count in elements.items():
                joint[earlier_readers & readers] += element_count * position_count
        elements = joint
    return elements.total() - elements[nobody]


def _flattened(reads: ReadSet, axes: Sequence[int], shape: Shape) -> ReadSet:
    """The row-major positions that are read among some of the axes."""
    own = reads.with_results([reads.results[axis] for axis in axes])
    position = flat_position(own.results, [shape[axis] for axis in axes])
    return ReadSet([simplify(position)], own.constraints)


def _by_readers(reads: Sequence[ReadSet], effort: Effort) -> Counter[int] | None:
    """How many positions each set of readers has. None if they are too many and irregular."""
    length = max(read.results[0].upper for read in reads) + 1
    if max(length, *[read.box_size for read in reads]) <= MAX_ENUMERATION:
        table = np.zeros((length, len(reads)), bool)
        for column, read in zip(table.T, reads, strict=True):
            effort.check()
            column[read.points(effort)[0]] = True
        return _tally(table, effort)
    progressions = [p for read in reads if (p := _as_progression(read, effort)) is not None]
    if len(progressions) < len(reads):
        return None
    # Between the ends of the progressions, the pattern of readers repeats.
    counts: Counter[int] = Counter()
    ends = sorted({end for p in progressions for end in (p.start, p.stop)})
    for start, stop in pairwise(ends):
        effort.check()
        present = {n: p for n, p in enumerate(progressions) if p.start <= start < p.stop}
        period = min(math.lcm(*(p.step for p in present.values())), stop - start)
        if period > MAX_ENUMERATION:
            return None
        table = np.zeros((period, len(reads)), bool)
        for number, p in present.items():
            table[(p.start - start) % p.step :: p.step, number] = True
        repeats, rest = divmod(stop - start, period)
        counts.update({readers: n * repeats for readers, n in _tally(table, effort).items()})
        counts.update(_tally(table[:rest], effort))
    return counts


def _tally(table: Array, effort: Effort) -> Counter[int]:
    """How often each row of booleans occurs, as a bit mask."""
    effort.charge(len(table) // _ROWS_PER_STEP)
    rows = np.packbits(table, axis=1, bitorder="little")
    sets, counts = np.unique(rows.view(f"V{rows.shape[1]}"), return_counts=True)
    masks = (int.from_bytes(row.tobytes(), "little") for row in sets)
    return Counter(dict(zip(masks, counts.tolist(), strict=True)))


def _as_progression(read: ReadSet, effort: Effort) -> range | None:
    """The positions that are read, if they are evenly spaced."""
    if (hull := read.hull(effort.share())) is None:
        return range(0)
    return hull[0] if range_size(hull[0]) == _count(read.as_map(), effort) else None


def _by_intersections(
    maps: Sequence[IndexingMap], effort: Effort, shared: IndexingMap | None = None
) -> int:
    """The elements of `shared`, or of the array, that some map reads: by inclusion-exclusion."""
    total = 0
    for number, m in enumerate(maps):
        part = m if shared is None else _intersection(shared, m)
        if count := _count(part, effort):
            total += count - _by_intersections(maps[:number], effort, part)
    return total


def _intersection(a: IndexingMap, b: IndexingMap) -> IndexingMap:
    """A map that reads the elements which both read."""
    fresh = [Var(Kind.RANGE, n, *v.bounds) for n, v in enumerate(b.variables, len(a.ranges))]
    moved = substitution(dict(zip(b.variables, fresh, strict=True)))
    same = [Bound(x - moved(y), Interval(0, 0)) for x, y in zip(a.results, b.results, strict=True)]
    mask = [*a.constraints, *(Bound(moved(e), ends) for e, ends in b.constraints), *same]
    return a.replace(ranges=[*a.ranges, *fresh], constraints=mask, names=())
