"""Finds shuffles that turn some vectors into others.

Elements are known only by their labels, so one search serves square transposes, interleaving,
reversal and broadcast, and whatever it finds is right by construction. It works on one lane, and a
wider vector runs the same network on each of its lanes. Every instruction set shuffles lanes of 16
bytes cheaply, and AVX-512 also a lane of 64.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from symtile.jit import IrValue

LANE = 16
"""The bytes of a lane."""

Labels: TypeAlias = tuple[Hashable, ...]
"""What each element of a lane holds. `None` is anything."""
Picks: TypeAlias = Sequence[int | None]


@dataclass(frozen=True, eq=False, slots=True)
class _ShuffleNode:
    """An input lane, or a shuffle of two other nodes."""

    labels: Labels
    operands: tuple["_ShuffleNode", ...] = ()
    picks: Picks = ()
    cost: int = 0


class ShuffleNetwork:
    """The cheapest way found to make `outputs` of `inputs`, all lanes of the same length."""

    def __init__(self, inputs: Sequence[Labels], outputs: Sequence[Labels]) -> None:
        self._length = len(inputs[0])
        self._inputs = [_ShuffleNode(labels) for labels in inputs]
        self._outputs = min(self._candidates(outputs), key=_total_cost)

    def emit(self, load: Callable[[int], IrValue], lane: int = LANE) -> list[IrValue]:
        """The outputs, given a way to load each input, in lanes of `lane` bytes."""
        numbers = {node: number for number, node in enumerate(self._inputs)}
        vectors: dict[_ShuffleNode, IrValue] = {}
        for node in _register_order(self._outputs):
            if node.operands:
                left, right = (vectors[operand] for operand in node.operands)
                vectors[node] = left.shuffle(right, self._on_each_lane(node.picks, left.count))
            else:
                vectors[node] = load(numbers[node]).view(8 * lane // self._length)
        return [vectors[node] for node in self._outputs]

    def _on_each_lane(self, picks: Picks, count: int) -> Picks:
        return [
            None if pick is None else pick // self._length * count + pick % self._length + lane
            for lane in range(0, count, self._length)
            for pick in picks
        ]

    def _candidates(self, outputs: Sequence[Labels]) -> Iterator[list[_ShuffleNode]]:
        # A zip takes position i of the k joined lanes to 2i mod (kn - 1), so log2(n) of them
        # transpose a matrix of n rows and any k columns. An unzip is the inverse.
        spare = self._inputs[:1] * max(0, self._length - len(self._inputs))
        for nodes in (self._inputs, self._inputs + spare):
            for one_round in (self._zip, self._unzip):
                layer = nodes
                rounds = 0 if len(nodes) % 2 else self._length.bit_length()
                for _ in range(rounds):
                    layer = one_round(layer)
                    if found := _find_all(outputs, layer):
                        yield found
                        break
        yield [self._merge(labels) for labels in outputs]

    def _zip(self, nodes: list[_ShuffleNode]) -> list[_ShuffleNode]:
        n, half = self._length, len(nodes) // 2
        return [
            _shuffle(left, right, [start + i // 2 + i % 2 * n for i in range(n)], cost=1)
            for left, right in zip(nodes[:half], nodes[half:], strict=True)
            for start in (0, n // 2)
        ]

    def _unzip(self, nodes: list[_ShuffleNode]) -> list[_ShuffleNode]:
        n = self._length
        return [
            _shuffle(left, right, range(parity, 2 * n, 2), cost=1 if n <= 4 else 2)
            for parity in (0, 1)
            for left, right in zip(nodes[::2], nodes[1::2], strict=True)
        ]

    def _merge(self, wanted: Labels) -> _ShuffleNode:
        """Gathers `wanted` from one input after another."""
        n, missing = self._length, set(wanted) - {None}
        sources = []
        for node in self._inputs:
            if not missing.isdisjoint(node.labels):
                sources.append(node)
                missing.difference_update(node.labels)
        merged = sources[0]
        if _holds(merged, wanted):
            return merged
        for source in sources[1:] or sources:
            places = {label: i for i, label in enumerate(merged.labels + source.labels)}
            picks = [None if label is None else places.get(label) for label in wanted]
            merged = _shuffle(merged, source, picks, cost=2 if n <= 4 else 3)
        return merged


def interleave(rows: Sequence[IrValue], size: int) -> list[IrValue]:
    """In each lane, the first element of `size` bytes of every row, then the second, and so on."""
    n = LANE // size
    held = [tuple((row, i) for i in range(n)) for row in range(len(rows))]
    wanted = [(row, i) for i in range(n) for row in range(len(rows))]
    lanes = [tuple(wanted[start : start + n]) for start in range(0, len(wanted), n)]
    return ShuffleNetwork(held, lanes).emit(lambda number: rows[number])


def _shuffle(left: _ShuffleNode, right: _ShuffleNode, picks: Picks, cost: int) -> _ShuffleNode:
    both = left.labels + right.labels
    return _ShuffleNode(
        tuple(None if i is None else both[i] for i in picks), (left, right), picks, cost
    )


def _holds(node: _ShuffleNode, wanted: Labels) -> bool:
    return all(label in (None, held) for label, held in zip(wanted, node.labels, strict=True))


def _find_all(outputs: Sequence[Labels], nodes: list[_ShuffleNode]) -> list[_ShuffleNode] | None:
    found = []
    for wanted in outputs:
        node = next((node for node in nodes if _holds(node, wanted)), None)
        if node is None:
            return None
        found.append(node)
    return found


def _in_order(outputs: list[_ShuffleNode]) -> list[_ShuffleNode]:
    """The nodes that `outputs` need, each after its operands."""
    seen: dict[_ShuffleNode, None] = {}

    def visit(node: _ShuffleNode) -> None:
        if node not in seen:
            for operand in node.operands:
                visit(operand)
            seen[node] = None

    for output in outputs:
        visit(output)
    return list(seen)


def _register_order(outputs: list[_ShuffleNode]) -> list[_ShuffleNode]:
    """Those nodes, with all shuffles of two operands together, which frees their registers."""
    siblings: dict[tuple[_ShuffleNode, ...], list[_ShuffleNode]] = {}
    for node in _in_order(outputs):
        siblings.setdefault(node.operands or (node,), []).append(node)
    return [node for nodes in siblings.values() for node in nodes]


def _total_cost(outputs: list[_ShuffleNode]) -> int:
    return sum(node.cost for node in _in_order(outputs))
