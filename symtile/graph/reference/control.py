"""Evaluates loops, branches, sorts, scatters and transforms."""

from collections.abc import Iterator

import numpy as np

from symtile.dtypes import Array
from symtile.errors import LimitError
from symtile.graph import operations as ops
from symtile.graph.graph import Computation, Instruction
from symtile.graph.reducers import commutative_function
from symtile.graph.reference.arithmetic import accumulate, windows
from symtile.graph.reference.elements import native, total_order_key, widest
from symtile.graph.reference.interpreter import Arrays, call, call_on_elements, rule
from symtile.graph.reference.movement import gather_positions

MAX_LOOP_STEPS = 1_000_000


@rule.register
def _while(op: ops.While, instruction: Instruction, operands: Arrays) -> Arrays:
    state = list(operands)
    for _ in range(MAX_LOOP_STEPS + 1):
        if not call(op.condition, state)[0]:
            return state
        state = call(op.body, state)
    raise LimitError(f"{instruction.label} has not ended after {MAX_LOOP_STEPS:,} steps")


@rule.register
def _after_all(op: ops.AfterAll, instruction: Instruction, operands: Arrays) -> Array:
    return np.zeros((), bool)


@rule.register
def _scan(op: ops.Scan, instruction: Instruction, operands: Arrays) -> Arrays:
    def in_order(x: Array) -> Array:
        return np.moveaxis(x, op.axis, 0)[:: -1 if op.reverse else 1]

    count, leaves = len(operands) - op.carries, instruction.type.leaves
    arrays, carries = list(map(in_order, operands[:count])), list(operands[count:])
    outputs = [np.empty(x.shape, x.dtype) for x in leaves[: len(leaves) - op.carries]]
    slots = list(map(in_order, outputs))
    if count == op.carries == 1 and (function := commutative_function(op.body)):
        totals = accumulate(function, np.concatenate([widest(carries[0])[None], widest(arrays[0])]))
        for slot in slots:
            slot[...] = totals[1:]
        return [*outputs, totals[-1]]
    for step in range(len(arrays[0])):
        results = call(op.body, [x[step] for x in arrays] + carries)
        carries = results[len(slots) :]
        for slot, result in zip(slots, results, strict=False):
            slot[step] = result
    return outputs + carries


@rule.register
def _conditional(op: ops.Conditional, instruction: Instruction, operands: Arrays) -> Arrays:
    index = int(not operands[0]) if operands[0].dtype == bool else int(operands[0])
    if not 0 <= index < len(op.branches):
        index = len(op.branches) - 1
    counts = [len(operand.type.leaves) for operand in instruction.operands]
    start = sum(counts[: index + 1])
    return call(op.branches[index], operands[start : start + counts[index + 1]])


def _sorting_network(length: int) -> Iterator[tuple[Array, Array]]:
    """Batcher's merge exchange: rounds of disjoint pairs to put in order."""
    positions = np.arange(length)
    powers = [1 << bit for bit in reversed(range(max(length - 1, 0).bit_length()))]
    for p in powers:
        for distance, side in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            low = positions[(positions & p == side) & (positions + distance < length)]
            yield low, low + distance


@rule.register
def _sort(op: ops.Sort, instruction: Instruction, operands: Arrays) -> Arrays:
    arrays = [np.moveaxis(x, op.axis, -1) for x in operands]

    def precedes(first: Array, second: Array) -> Array:
        pairs = [np.take_along_axis(x, at, -1) for x in arrays for at in (first, second)]
        return call_on_elements(op.comparator, pairs)[0]

    order = np.broadcast_to(np.arange(arrays[0].shape[-1]), arrays[0].shape).copy()
    for low, high in _sorting_network(order.shape[-1]):
        a, b = order[..., low], order[..., high]
        forward, backward = precedes(a, b), precedes(b, a)
        swap = np.where(forward == backward, a > b, backward)
        order[..., low], order[..., high] = np.where(swap, b, a), np.where(swap, a, b)
    return [np.moveaxis(np.take_along_axis(x, order, -1), -1, op.axis) for x in arrays]


@rule.register
def _top_k(op: ops.TopK, instruction: Instruction, operands: Arrays) -> Arrays:
    key = total_order_key(operands[0])
    order = np.argsort(~key if op.largest else key, kind="stable")
    chosen = order[..., : instruction.result.shape[-1]]
    return [np.take_along_axis(operands[0], chosen, -1), chosen]


def _combine_at(body: Computation, arrays: Arrays, positions: Array, updates: Arrays) -> Arrays:
    """Combines each update with the element at its row-major position, in order.

    Round k applies the k-th update of every position, so no round writes one element twice.
    """
    results = [native(x).flatten() for x in arrays]
    order = np.argsort(positions, kind="stable")
    repeats = np.arange(order.size) - np.searchsorted(positions[order], positions[order])
    by_round = order[np.argsort(repeats, kind="stable")]
    for chosen in np.split(by_round, np.bincount(repeats).cumsum()[:-1]):
        at = positions[chosen]
        combined = call_on_elements(body, [x[at] for x in results] + [x[chosen] for x in updates])
        for result, values in zip(results, combined, strict=True):
            result[at] = values
    return [result.reshape(arrays[0].shape) for result in results]


@rule.register
def _scatter(op: ops.Scatter, instruction: Instruction, operands: Arrays) -> Arrays:
    count = len(operands) // 2
    arrays, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    gather = op.as_gather(arrays[0].shape, updates[0].shape)
    positions, outside = gather_positions(gather, arrays[0].shape, indices)
    return _combine_at(op.body, arrays, positions[~outside], [x[~outside] for x in updates])


@rule.register
def _select_scatter(op: ops.SelectAndScatter, instruction: Instruction, operands: Arrays) -> Arrays:
    x, source, initial = operands
    if not source.size:
        return [np.full(x.shape, initial)]
    candidates = windows(np.arange(x.size).reshape(x.shape), -1, op.window, instruction)
    best = np.full(source.shape, -1)
    for tap in np.ndindex(candidates.shape[x.ndim :]):
        candidate = candidates[..., *tap]
        (keeps,) = call_on_elements(op.select, [np.take(x, best), np.take(x, candidate)])
        best = np.where((candidate < 0) | (keeps & (best >= 0)), best, candidate)
    return _combine_at(
        op.scatter, [np.full(x.shape, initial)], best[best >= 0], [source[best >= 0]]
    )


@rule.register
def _fft(op: ops.Fft, instruction: Instruction, operands: Arrays) -> Array:
    if not operands[0].size:
        return np.zeros(instruction.result.shape)
    transform = getattr(np.fft, f"{op.kind.lower()}n")
    return np.asarray(transform(widest(operands[0]), op.lengths, range(-len(op.lengths), 0)))
