"""The bytes that any kernel must read: each element that the output depends on, once."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from symtile.affine import (
    MAX_ENUMERATION,
    Bound,
    Expr,
    IndexingMap,
    Interval,
    Kind,
    Var,
    connected,
    count_points,
    evaluate_box,
    find_nonzero,
    mask_of_box,
    simplify,
    substitution,
    tight_bounds,
    variables_of,
    weighted_sum,
)
from symtile.analysis.nodes import Access, Node
from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.tiling import timed
from symtile.tuning.masks import at_first_offsets


def least_bits(nodes: Sequence[Node]) -> int:
    """For the nodes of one input. Raises `UndecidedError`."""
    array = nodes[0].value.type
    counts = []
    for node in timed(nodes):
        counts.append(_count(node.access))
        if counts[-1] >= array.size:
            return array.size * array.stored_bits
    maps = [at_first_offsets(node.map) for node, n in zip(nodes, counts, strict=True) if n]
    union = _count_union(maps, array.shape) if maps[1:] else 0
    return max(union, *counts) * array.stored_bits


def _count(access: Access) -> int:
    """The elements that one map reads. A gather counts as if no two of its indices were equal."""
    count = at_first_offsets(access.map).count_elements()
    offsets = max((_count(source.access) for source in access.sources), default=1)
    return count if offsets == 1 else min(count * offsets, access.map.count_elements())


def _count_union(maps: Sequence[IndexingMap], shape: Shape) -> int:
    """The elements that some map reads.

    The axes fall into groups that no map links. A map reads an element if it reads its part in
    each group, so it is enough to count the parts by the set of maps that read them.
    """
    links: list[set[object]] = [set() for _ in shape]
    for number, m in enumerate(maps):
        exprs = [*m.results, *(bound.expr for bound in m.constraints)]
        for part in connected(range(len(exprs)), [e.variables for e in exprs].__getitem__):
            for axis in filter(len(shape).__gt__, part):
                links[axis].add((number, part[0]))
    readers = Counter({(1 << len(maps)) - 1: 1})
    for axes in connected(range(len(shape)), links.__getitem__):
        parts = _readers([_flattened(m, axes, shape) for m in maps])
        if parts is None:
            return _by_intersections(maps)
        joint: Counter[int] = Counter()
        for own, count in timed(parts.items()):
            for before, elements in readers.items():
                joint[before & own] += elements * count
        readers = joint
    return readers.total() - readers[0]


def _flattened(m: IndexingMap, axes: Sequence[int], shape: Shape) -> tuple[Expr, tuple[Bound, ...]]:
    """The row-major position that the map reads among some axes, and the mask that bears on it."""
    results = [m.results[axis] for axis in axes]
    shown = set(variables_of(results))
    groups = connected(m.constraints, lambda bound: bound.expr.variables)
    mask = [b for g in groups if any(bound.expr.variables & shown for bound in g) for b in g]
    strides = [math.prod(shape[axis] for axis in axes[n + 1 :]) for n in range(len(axes))]
    return simplify(weighted_sum(zip(results, strides, strict=True))), tuple(mask)


def _readers(reads: Sequence[tuple[Expr, tuple[Bound, ...]]]) -> Counter[int] | None:
    """How many positions each set of readers has, by bit mask. None if they are too irregular."""
    boxes = [variables_of([e, *(bound.expr for bound in mask)]) for e, mask in reads]
    length = max(e.upper for e, _ in reads) + 1
    if max(length, *map(count_points, boxes)) <= MAX_ENUMERATION:
        tables = np.zeros((length, len(reads)), bool)
        for table, (e, mask), box in zip(tables.T, timed(reads), boxes, strict=True):
            table[evaluate_box([e], box)[0][mask_of_box(mask, box)]] = True
        return _tally(tables)
    progressions = [found for read in timed(reads) if (found := _progression(*read)) is not None]
    if len(progressions) < len(reads):
        return None
    # Between the ends of the progressions, the pattern of readers repeats.
    readers: Counter[int] = Counter()
    ends = sorted({end for p in progressions for end in (p.start, p.stop)})
    for start, stop in timed(pairwise(ends)):
        present = {n: p for n, p in enumerate(progressions) if p.start <= start < p.stop}
        period = min(math.lcm(*(p.step for p in present.values())), stop - start)
        if period > MAX_ENUMERATION:
            return None
        tables = np.zeros((period, len(reads)), bool)
        for number, p in present.items():
            tables[(p.start - start) % p.step :: p.step, number] = True
        repeats, rest = divmod(stop - start, period)
        readers.update({own: count * repeats for own, count in _tally(tables).items()})
        readers.update(_tally(tables[:rest]))
    return readers


def _tally(tables: Array) -> Counter[int]:
    """How often each row of booleans occurs, as a bit mask."""
    rows = np.packbits(tables, axis=1, bitorder="little")
    sets, counts = np.unique(rows.view(f"V{rows.shape[1]}"), return_counts=True)
    masks = (int.from_bytes(row.tobytes(), "little") for row in sets)
    return Counter(dict(zip(masks, counts.tolist(), strict=True)))


def _progression(e: Expr, mask: tuple[Bound, ...]) -> range | None:
    """The values of `e`, if they are evenly spaced."""
    if (ends := tight_bounds(e, mask)) is None:
        return range(0)
    variables = variables_of([e, *(bound.expr for bound in mask)])
    count = IndexingMap(variables, [e], constraints=mask).count_elements()
    step, rest = divmod(ends.upper - ends.lower, count - 1) if count > 1 else (1, 0)
    if rest or find_nonzero([(e - ends.lower) % step], mask) is not None:
        return None
    return range(ends.lower, ends.upper + 1, step)


def _by_intersections(maps: Sequence[IndexingMap], shared: IndexingMap | None = None) -> int:
    """The elements of `shared`, or of the array, that some map reads: by inclusion-exclusion."""
    total = 0
    for number, m in enumerate(timed(maps)):
        part = m if shared is None else _intersection(shared, m)
        if count := part.count_elements():
            total += count - _by_intersections(maps[:number], part)
    return total


def _intersection(a: IndexingMap, b: IndexingMap) -> IndexingMap:
    """A map that reads the elements which both read."""
    fresh = [Var(Kind.RANGE, n, *v.bounds) for n, v in enumerate(b.variables, len(a.ranges))]
    moved = substitution(dict(zip(b.variables, fresh, strict=True)))
    same = [Bound(x - moved(y), Interval(0, 0)) for x, y in zip(a.results, b.results, strict=True)]
    mask = [*a.constraints, *(Bound(moved(e), ends) for e, ends in b.constraints), *same]
    return a.replace(ranges=[*a.ranges, *fresh], constraints=mask, names=())
