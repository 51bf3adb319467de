"""Looks for the partition with the least estimated time, one move at a time.

It starts with most values stored. By the rough model, it fuses them into their readers in the order
of their gain, and then tries every other move until none gains. Then it tunes each kernel, and
tries the most promising moves again by the device model, for as long as its budget lasts.
"""

import heapq
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator

from symtile.graph import operations as ops
from symtile.partition.dataflow import Dataflow, Vertex
from symtile.partition.grouping import Change, Grouping, Move, StepGroup
from symtile.partition.prices import NO_KERNEL, Prices

_LONGEST_FIRST_CHAIN = 32
_NEAREST_SIBLINGS = 6
_LEAST_GAIN = 1e-4
"""The share of the time of the kernels it replaces that a move must save."""
_SPARE_TUNINGS = 24
"""How many kernels may be tuned only to compare them."""
_HOPE = 0.5
"""How much of a kernel's time beyond its rough time a move is hoped to save."""


class PartitionSearch:
    """`forced` values are stored, and `fused` ones are not. `report` is told the share done."""

    def __init__(
        self,
        flow: Dataflow,
        prices: Prices,
        forced: Collection[Vertex],
        fused: Collection[Vertex],
        report: Callable[[float], None],
    ) -> None:
        self._prices, self._fused, self._report = prices, fused, report
        self._first = {x for x in _first_cuts(flow) if x not in fused}
        partials = [x for vertex in flow.vertices if vertex not in fused for x in vertex.partials]
        self._grouping = Grouping(flow, prices, [*self._first, *partials], forced)
        self._is_exact = False
        self._most_tuned = 0

    def best(self) -> Grouping:
        grouping, prices = self._grouping, self._prices
        self._improve(self._fusions, 0, 0.2)
        self._improve(self._moves, 0.2, 0.4)
        for number, group in enumerate(grouping.in_order()):
            self._report(0.4 + 0.3 * number / len(grouping.groups))
            self._tune(group)
        self._is_exact, self._most_tuned = True, prices.tuned + _SPARE_TUNINGS
        self._improve(self._moves, 0.7, 1)
        return grouping

    def _improve(
        self, moves_of: Callable[[StepGroup], Iterable[Move]], start: float, end: float
    ) -> None:
        """Makes moves in the order of their gain. Each round looks at the kernels of the last."""
        grouping, changed = self._grouping, self._grouping.in_order()
        while changed:
            moves = dict.fromkeys(x for group in changed if group.region for x in moves_of(group))
            queue, span = [], (end - start) / 2
            for number, move in enumerate(moves):
                self._report(start + span * number / len(moves))
                if (change := grouping.change(move)) and (gain := self._gain(change)) > 0:
                    queue.append((-gain, number, move))
            heapq.heapify(queue)
            changed, start = [], start + span
            while queue:
                _, number, move = heapq.heappop(queue)
                if (change := grouping.change(move)) and (gain := self._gain(change)) > 0:
                    if queue and gain < -queue[0][0]:
                        heapq.heappush(queue, (-gain, number, move))
                    elif not grouping.makes_a_cycle(change) and self._is_confirmed(change):
                        grouping.apply(change)
                        changed += change.new
            changed = [group for group in changed if group in grouping.groups]

    def _gain(self, change: Change) -> float:
        """The seconds that a change is expected to save."""
        old = [group.price for group in change.old if group.price]
        new = [group.price for group in change.new if group.price]
        before, scale = sum(price.seconds for price in old), 1.0
        if self._is_exact and before < NO_KERNEL:
            # What the rough model misses in these kernels, it will partly miss in the new ones.
            scale = _HOPE + (1 - _HOPE) * before / sum(price.rough.seconds for price in old)
            scale = min(scale, before / sum(price.rough.seconds for price in old))
        after = sum(price.seconds * (1 if price.is_tuned else scale) for price in new)
        return before * (1 - _LEAST_GAIN) - after

    def _is_confirmed(self, change: Change) -> bool:
        """Whether the change still gains once its kernels are tuned, the longest first."""
        if not self._is_exact:
            return True
        is_repair = any(group.price and group.price.failure for group in change.old)
        for group in sorted(change.new, key=lambda x: -x.price.seconds if x.price else 0):
            if group.price and not group.price.is_tuned:
                if self._prices.tuned >= self._most_tuned and not is_repair:
                    return False
                self._tune(group)
                if self._gain(change) <= 0:
                    return False
        return True

    def _tune(self, group: StepGroup) -> None:
        if group.price and group.region:
            self._prices.tune(group.price, group.region)

    def _fusions(self, group: StepGroup) -> Iterator[Move]:
        """Fuses something that the kernel reads or stores."""
        required = self._grouping.required
        return (Move(fuse=(x,)) for x in (*group.inputs, *group.outputs) if x not in required)

    def _moves(self, group: StepGroup) -> Iterator[Move]:
        assert group.region
        assert group.price
        grouping, first = self._grouping, group.outputs[0]
        fusions = list(self._fusions(group))
        yield from fusions
        for vertex in group.inputs:
            others = [reader.outputs[0] for reader in grouping.readers[vertex]]
            siblings = heapq.nsmallest(
                _NEAREST_SIBLINGS, others, key=lambda x: abs(x.number - first.number)
            )
            for other in (vertex, *siblings):
                yield Move(merge=(first, other) if first.number < other.number else (other, first))
        for vertex in group.outputs:
            for reader in itertools.islice(grouping.readers[vertex], _NEAREST_SIBLINGS):
                yield Move(merge=(first, reader.outputs[0]))
            if group.outputs[1:]:
                yield Move(store=(vertex,))
        for vertex in dict.fromkeys(group.region.computed):
            if vertex in self._fused:
                continue
            if vertex.partials:
                yield Move(store=vertex.partials, split=vertex)
            if vertex not in grouping.stored and self._is_worth_storing(vertex, group):
                yield Move(store=(vertex,))
                # This moves a cut, where neither of its two steps alone would gain.
                near = (x for x in fusions if vertex.nbytes <= 2 * x.fuse[0].nbytes)
                yield from (fusion._replace(store=(vertex,)) for fusion in near)

    def _is_worth_storing(self, vertex: Vertex, group: StepGroup) -> bool:
        assert group.price
        if vertex.is_free or not vertex.users:
            return False
        is_affordable = 2 * vertex.nbytes < group.price.seconds * self._prices.rates.bandwidth
        is_candidate = vertex in self._first or isinstance(vertex.value.operation, ops.Slice)
        return is_affordable and (is_candidate or group.price.seconds >= NO_KERNEL)


def _first_cuts(flow: Dataflow) -> Iterator[Vertex]:
    """The values that might be worth storing. Any other is no better than one of its neighbours."""
    chain: dict[Vertex, int] = {}
    for vertex in flow.vertices:
        size = 1 + sum(chain.get(x, 0) for x in vertex.operands)
        if vertex.is_free or (size < _LONGEST_FIRST_CHAIN and _is_better_fused(vertex)):
            chain[vertex] = 0 if vertex.is_free else size
        else:
            yield vertex


def _is_better_fused(vertex: Vertex) -> bool:
    """A reshape is as good as its operand, and a step of arithmetic as its one user's result."""
    operation = vertex.value.operation
    if isinstance(operation, ops.Reshape | ops.Copy | ops.Broadcast | ops.Slice):
        return True
    users = set(vertex.users)
    if len(users) != 1 or not isinstance(operation, ops.Pointwise):
        return False
    (user,) = users
    return (
        isinstance(user.value.operation, ops.Pointwise)
        and user.nbytes <= vertex.nbytes
        and (user.value.type.size == vertex.value.type.size)
    )
