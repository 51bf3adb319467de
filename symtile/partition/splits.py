"""Rewrites a long reduction with few results as partial results, and a reduction of those.

The partial results have a new first axis, with one entry for each stretch of the longest reduced
axis. A kernel that computes them has that many times more tiles to share among the cores.
"""

import math
from collections.abc import Sequence

from symtile.affine import Bound, IndexingMap, Interval, dims_of
from symtile.analysis.local_maps import local_maps_of
from symtile.graph import operations as ops
from symtile.graph.array_builder import ArrayBuilder, accumulator_element, combiner, identity
from symtile.graph.graph import Computation, Instruction
from symtile.graph.inline import Value, ancestors, flatten
from symtile.graph.operations.tile_rules import SumOfProducts
from symtile.graph.reducers import commutative_function
from symtile.graph.types import ArrayType
from symtile.integers import ceil_div

PARTIAL = ".partial"
"""What the name of the partial results adds to that of the reduction."""

_RESULTS_OF_A_PRODUCT_TILE = 128 * 64
_RESULTS_OF_A_TILE = 64
_LEAST_TERMS = 256
"""The fewest terms of one partial result."""
_CHOOSING = ("select", "and", "or", "not", "maximum", "minimum")


def split_reduction(value: Value, cores: int) -> Computation | None:
    """The instruction of `value` in two stages, as a computation of its operands.

    None if it has no such form, or if it has enough tiles for the cores as it is.
    """
    operation, is_product = value.operation, isinstance(value.tile_rule, SumOfProducts)
    if not (is_product or isinstance(operation, ops.Reduce)) or not value.type.size:
        return None
    tiles = ceil_div(
        value.type.size, _RESULTS_OF_A_PRODUCT_TILE if is_product else _RESULTS_OF_A_TILE
    )
    if not is_product and value.operands[0].type.rank - 1 in getattr(operation, "axes", ()):
        tiles = value.type.size  # a row is contiguous, so it can have a program to itself
    if tiles >= cores:
        return None
    maps = local_maps_of(value, {}).maps
    extents = [s.extent for s in maps[0].ranges]
    most = min(4 * cores // tiles, math.prod(extents) // _LEAST_TERMS, max(extents, default=0))
    if most < 2:
        return None
    axis = next(n for n, extent in enumerate(extents) if extent >= min(most, max(extents)))
    parts = _count_of_parts(extents[axis], most)
    if isinstance(operation, ops.Reduce):
        return _split_reduce(value.instruction, operation, axis, parts)
    return _split_product(value, maps, axis, parts)


def _count_of_parts(extent: int, most: int) -> int:
    """Up to `most` parts. Long ones are whole steps of a loop, and equal ones need no mask."""
    counts = range(most, most // 2, -1)
    exact = [count for count in counts if extent % count == 0]
    return max(exact, key=lambda count: math.gcd(extent // count, 64), default=most)


def _split_reduce(whole: Instruction, op: ops.Reduce, axis: int, parts: int) -> Computation | None:
    b = ArrayBuilder(whole)
    operands = b.parameters()
    arrays, initial = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    body, neutral = op.body, initial
    if len(arrays) == 1 and (function := commutative_function(body)):
        wide = accumulator_element(whole.result)
        body, neutral = combiner(function, wide), [b.full(identity(function, wide), wide)]
        arrays, initial = [b.convert(arrays[0], wide)], [b.convert(initial[0], wide)]
    elif not _only_chooses(body):
        return None
    shape, cut = arrays[0].result.shape, sorted(op.axes)[axis]
    length = ceil_div(shape[cut], parts)
    if missing := parts * length - shape[cut]:
        pairs = zip(arrays, neutral, strict=True)
        arrays = [b.pad(x, fill, {cut: (0, missing)}) for x, fill in pairs]
    in_parts = (*shape[:cut], parts, length, *shape[cut + 1 :])
    parts_first = (cut, *(n for n in range(len(in_parts)) if n != cut))
    arrays = [b.transpose(b.reshape(x, in_parts), parts_first) for x in arrays]
    partials = _partial(b, ops.Reduce(tuple(n + 1 for n in op.axes), body), *arrays, *neutral)
    total = b.add(ops.Reduce((0,), body), *b.parts(partials), *initial)
    return b.graph.finish(total if len(arrays) > 1 else b.convert(total, whole.result.element))


def _split_product(
    value: Value, maps: Sequence[IndexingMap], axis: int, parts: int
) -> Computation | None:
    whole, result = value.instruction, value.type
    if len(value.operands) != 2 or any(m.runtime for m in maps) or result.kind != "float":
        return None
    b, wide = ArrayBuilder(whole), accumulator_element(result)
    part, *dims = dims_of((parts, *result.shape))
    split = []
    for m in maps:
        s = m.ranges[axis]
        inner = s.within(0, ceil_div(s.extent, parts) - 1)
        position = part * inner.extent + inner + s.lower
        shifted = [new.within(*old.bounds) for old, new in zip(m.dims, dims, strict=True)]
        given = {**dict(zip(m.dims, shifted, strict=True)), s: position}
        bounds = [Bound(e.substitute(given), interval) for e, interval in m.constraints]
        split.append(
            IndexingMap(
                [part, *shifted],
                [e.substitute(given) for e in m.results],
                ranges=[inner if x is s else x for x in m.ranges],
                constraints=[*bounds, Bound(position, Interval(*s.bounds))],
            ).simplify()
        )
    if split[0].ranges != split[1].ranges:
        return None
    product = ops.Contraction(tuple(split), ArrayType(wide, (parts, *result.shape)))
    total = b.reduce("add", _partial(b, product, *b.parameters()), [0])
    return b.graph.finish(b.convert(total, result.element))


def _partial(b: ArrayBuilder, operation: ops.Operation, *operands: Instruction) -> Instruction:
    partial = b.add(operation, *operands)
    partial.name += PARTIAL
    return partial


def _only_chooses(body: Computation) -> bool:
    """Whether a reducer picks among its arguments, so that initial values may come again."""
    for value in ancestors(flatten(body).outputs):
        match value.operation:
            case ops.Parameter() | ops.Compare():
                continue
            case ops.Elementwise(function) if function in _CHOOSING:
                continue
        return False
    return True
