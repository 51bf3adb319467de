"""What Triton, and XLA's emitter for it, ask of a tile."""

import math
from collections.abc import Iterator

from symtile.affine import (
    Expr,
    IndexingMap,
    Kind,
    minimum,
    substitution,
)
from symtile.arguments import Shape
from symtile.caches import bounded_cache
from symtile.graph import operations as ops
from symtile.kernel.blocks import Block, product
from symtile.tiling import (
    Condition,
    SymbolicTile,
    all_of,
    divides,
    equals,
    within,
)
from symtile.tuning.functions import next_power_of_two, tile_count
from symtile.tuning.targets.target import Rule, Target, element_bits, fix_if_whole, is_power_of_two

_MAX_ELEMENTS = 1 << 20
_GRID_LIMIT = 2**31 - 1
_MAX_DOT_AXIS = 256
_LEAST_K = {8: 32, 32: 8, 64: 4}  # by the operands' bits; 16 for all others


def _padding(block: Block) -> list[Expr]:
    return list(map(next_power_of_two, block.sizes))


def _rules(block: Block) -> Iterator[Rule]:
    """After XLA's triton_emitter_constraints.cc, and `min_dot_size` in Triton's CUDA backend."""
    padded, operation = tuple(_padding(block)), block.node.value.operation
    if block.is_output:
        for size, extent in zip(block.sizes, block.shape, strict=True):
            yield (
                is_power_of_two(size) | equals(size, extent),
                "an output size is a power of two or the whole axis",
            )
        if math.prod(block.shape) >= _GRID_LIMIT:
            yield (
                within(product(map(tile_count, block.shape, block.sizes)), upper=_GRID_LIMIT - 1),
                f"the output has fewer than {_GRID_LIMIT:,} tiles",
            )
    for step in block.steps:
        yield (
            is_power_of_two(step) | equals(step, step.upper),
            "a reduction's step is a power of two or the whole axis",
        )
    yield (
        _holds_at_most(padded, _MAX_ELEMENTS),
        f"a tile, padded to powers of two, holds at most {_MAX_ELEMENTS:,} elements",
        fix_if_whole(block, *range(len(padded))),
    )
    if isinstance(operation, ops.Reshape | ops.Bitcast):
        for condition in _valid_at(block.node.local.maps[0], block.shape, padded):
            yield condition, "a reshape stays valid on the tile padded to powers of two"
    if isinstance(operation, ops.Concatenate):
        yield from _concatenate_rules(block, operation.axis)
    is_product = isinstance(operation, ops.Contraction) and len(operation.maps) > 1
    if isinstance(operation, ops.Dot) or (is_product and block.node.local.maps[0].ranges):
        yield from _dot_rules(block)


def _concatenate_rules(block: Block, axis: int) -> Iterator[Rule]:
    size, offset = block.sizes[axis], block.node.tile.offset_map.results[axis]
    for operand in block.node.value.operands[:-1]:
        yield (
            divides(next_power_of_two(size), operand.type.shape[axis]),
            "each concatenated operand but the last is a multiple of the padded tile",
            fix_if_whole(block, axis),
        )
    is_fixed = all(v.kind is not Kind.RUNTIME for v in offset.variables)
    yield (
        is_fixed and equals(offset, 0) & (equals(block.strides[axis], 1) | equals(size, 1)),
        "a concatenated axis is read from its start, with a stride of 1",
    )


def _dot_rules(block: Block) -> Iterator[Rule]:
    for operand in block.operands:
        for axis, size in enumerate(operand.sizes):
            yield (
                within(size, upper=_MAX_DOT_AXIS),
                f"an axis of a dot's operand tile is at most {_MAX_DOT_AXIS}",
                fix_if_whole(operand, axis),
            )
    if block.steps and block.operands:
        bits = max(map(element_bits, block.operands[:2]))
        least = _LEAST_K.get(bits, 16)
        # A kernel masks a shorter contraction, and so takes it in one step.
        is_whole = all_of(equals(step, step.upper) for step in block.steps)
        depth = product(
            block.steps if len(block.steps) == 1 else map(next_power_of_two, block.steps)
        )
        yield (
            within(depth, lower=least) | is_whole,
            f"a dot of {bits}-bit operands steps by at least {least}, or by the whole axis",
        )


@bounded_cache(1024)
def _holds_at_most(sizes: tuple[Expr, ...], limit: int) -> Condition:
    return within(product(sizes), upper=limit)


@bounded_cache(1024)
def _valid_at(m: IndexingMap, shape: Shape, padded: tuple[Expr, ...]) -> list[Condition]:
    """The map's own constraints at sizes that may pass its extents, and are not cut down."""
    constraint = SymbolicTile.from_indexing_map(m, shape).constraints
    sizes = dict(zip(constraint.sizes, padded, strict=True))
    conditions = []
    for clause in constraint.clauses:
        whole, formula = clause.condition, clause.condition.formula()
        condition = formula.rewrite(substitution(sizes))
        if formula != whole:  # sizes can be tried one by one only within the extents
            inside = all_of(within(sizes[t], upper=t.upper) for t in whole.variables)
            clamped = substitution({t: minimum(size, t.upper) for t, size in sizes.items()})
            condition |= inside & whole.rewrite(clamped)
        conditions.append(condition)
    return conditions


TRITON = Target("triton", _rules, _padding)
