"""Loads a dot's operands in the form in which Triton copies them straight to shared memory."""

import dataclasses
from collections import Counter

from symtile.affine import Kind
from symtile.backends.triton.lanes import axis_order, is_matmul
from symtile.dtypes import ELEMENTS
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body


def operand_orders(body: Body) -> dict[ir.Op, ir.Lanes]:
    """For the loads and the arithmetic that make a dot's operand, their lanes in the dot's order.

    Triton reads ahead from shared memory only if no `tl.trans` follows the load.
    """
    orders: dict[ir.Op, ir.Lanes] = {}
    for dot in ir.all_statements(body.statements):
        if isinstance(dot, ir.DotLanes) and is_matmul(dot):
            for side, order in enumerate(operand_lanes(dot)):
                tiles = _tiles_of(dot.operands[side]) if is_reordered(dot, side) else []
                orders = {x: tuple(v for v in order if v in x.lanes) for x in tiles} | orders
    return {op: order for op, order in orders.items() if order != op.lanes}


def operand_lanes(dot: ir.DotLanes) -> tuple[ir.Lanes, ir.Lanes]:
    """The lanes of the two operands, in the order in which `tl.dot` takes them."""
    batch, rows, columns = ir.matrix_lanes(dot)
    return batch + rows + dot.reduced, batch + dot.reduced + columns


def elementwise_sources(op: ir.Op) -> list[ir.Op]:
    """`op`, and all that it is made from through elementwise functions alone."""
    found, pending = {op: None}, [op]
    while pending:
        if isinstance(x := pending.pop(), ir.Compute):
            pending += [operand for operand in x.operands if operand not in found]
            found |= dict.fromkeys(x.operands)
    return list(found)


def is_reordered(dot: ir.DotLanes, side: int) -> bool:
    """Whether an operand is loaded in the dot's order.

    One beside an 8-bit tile is not, as reading that ahead takes a register for each byte.
    """
    loads = (x for y in dot.operands[:2] for x in _tiles_of(y) if isinstance(x, ir.Load))
    has_bytes = any(ELEMENTS[x.element].bits <= 8 for x in loads)
    return not has_bytes and all(map(_takes_any_order, _tiles_of(dot.operands[side])))


def _tiles_of(op: ir.Op) -> list[ir.Op]:
    return [x for x in elementwise_sources(op) if len(x.lanes) > 1]


def _takes_any_order(op: ir.Op) -> bool:
    """Triton finds a load's contiguous axis anywhere. With none, its threads go along the last."""
    if isinstance(op, ir.Load):
        array = op.array.type
        index = [op.index[axis] for axis in axis_order(array) if array.shape[axis] > 1]
        return any(e.coefficient(op.lanes[-1]) == 1 for e in index[-1:])
    return isinstance(op, ir.Compute | ir.Index | ir.Mask)


def masked_loads(body: Body) -> dict[ir.Op, ir.Load]:
    """For each operand of a dot that only masks a load further, one load that does both."""
    statements = [x for x in ir.all_statements(body.statements) if not isinstance(x, ir.ForLoop)]
    reads = Counter(
        y for x in statements for y in ([x.value] if isinstance(x, ir.Store) else x.operands)
    )
    operands = (y for x in statements if isinstance(x, ir.DotLanes) for y in x.operands[:2])
    loads: dict[ir.Op, ir.Load] = {}
    for op in operands:
        match op:
            case ir.Compute(
                function="select",
                operands=(ir.Mask() as mask, ir.Load() as x, ir.Literal() as fill),
            ):
                own, more = x.predicate, mask.predicate
                is_known = all(v.kind is not Kind.RUNTIME for e in more.exprs for v in e.variables)
                is_within = set(mask.lanes) <= set(x.lanes) and mask.counters <= x.counters
                if is_known and is_within and reads[x] == 1 and x.fill in (None, fill):
                    both = ir.Predicate(
                        tuple(dict.fromkeys(own.bounds + more.bounds)),
                        tuple(dict.fromkeys(own.padded + more.padded)),
                    )
                    loads[op] = dataclasses.replace(x, predicate=both, fill=fill)
    return loads
