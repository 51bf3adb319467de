"""Looks for the partition with the least estimated time, one move at a time.

It starts with most values stored. By the rough model, it fuses them into their readers in the order
of their gain, and then tries every other move until none gains. Then it tunes each kernel, and
tries the most promising moves again by the device model, for as long as its budget of work lasts.
"""

import heapq
from collections.abc import Callable, Collection

from symtile.partition.dataflow import Dataflow, Vertex
from symtile.partition.grouping import Change, Grouping, Move, StepGroup
from symtile.partition.moves import FEW_KERNELS, MoveFinder
from symtile.partition.prices import Price, Prices
from symtile.partition.prospects import Prospect

SPARE_WORK = 500
"""The work of tuning, as `Prices` counts it, that may go into kernels only to compare them.

A program with many distinct kernels gets more, and so does a small one.
"""

MOST_FLOPS = 1.25
"""How many times the program's own FLOPs a partition may take, unless that is much faster."""
MUCH_FASTER = 1.5

_SPARE_WORK_IF_SMALL = 1500
_MOST_DETOURS = 40
_NEARLY_BEST = 0.05
"""A move this near to the best is made, as many equal ones would each be weighed again."""
_FREE_FLOPS = 250e6
"""Any program may take this many more than its own, as they last far less than a launch."""
_ROUGH_MARGIN = 0.1
"""The rough model does not see padding, so it keeps this far below `MOST_FLOPS`."""
_TAXES = (2, 8, 32)
"""What a FLOP is made to count for, in multiples of its time, until there are few enough."""
_LEAST_HOPE = 0.003
"""The share of the time of all distinct kernels that a move must promise, to be worth tuning."""
_OVERDRAFTS = ((5, 500), (50, 3000))
"""A move that promises so many times more may overdraw the budget by so much work."""
_DOUBT, _DOUBT_IF_SMALL = 0.1, 0.6
"""By how much a kernel may prove faster than expected."""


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
        self._prices, self._report = prices, report
        self._finder = MoveFinder(flow, prices, forced, fused)
        self._grouping = self._finder.grouping
        self._own_flops = sum(x.form.flops * x.value.type.size for x in flow.vertices)
        self._prospects: dict[Move, Prospect] = {}
        self._doubt = 0.0  # until the kernels are tuned, rough times are taken as they are
        self._most_work = 0.0
        self._least_hope = 0.0
        self._tax = 0.0  # the seconds that each FLOP counts for, beyond the time it takes
        self._undoing: set[tuple[tuple[Vertex, ...], Price | None]] = set()  # what a detour left

    def best(self) -> Grouping:
        """Every kernel of the result is tuned."""
        grouping, prices, work = self._grouping, self._prices, self._prices.work
        self._improve(self._finder.fusions, 0, 0.2)
        self._improve(self._finder.moves, 0.2, 0.5)
        self._limit_flops(MOST_FLOPS - _ROUGH_MARGIN, 0.5)
        for number, group in enumerate(grouping.in_order()):
            self._report(0.5 + 0.2 * number / len(grouping.groups))
            prices.tune(group.price, group.region)
        distinct = dict.fromkeys(group.price for group in grouping.groups)
        self._least_hope = _LEAST_HOPE * sum(x.seconds for x in distinct if x and x.tiling)
        spare = (
            _SPARE_WORK_IF_SMALL if self._finder.is_small else max(prices.work - work, SPARE_WORK)
        )
        self._doubt, self._most_work = _DOUBT, prices.work + spare
        self._improve(self._finder.moves, 0.7, 1)
        if self._finder.is_small:
            self._doubt = _DOUBT_IF_SMALL
            self._improve(self._finder.moves, 1, 1)
            self._doubt = _DOUBT
            self._take_detours()
        self._most_work = prices.work + SPARE_WORK
        self._limit_flops(MOST_FLOPS, 1)
        return grouping

    def _take_detours(self) -> None:
        """Makes a move that loses, and then those that gain without undoing it."""
        grouping, tried = self._grouping, set[Move]()
        while len(tried) < _MOST_DETOURS and self._prices.work < self._most_work:
            groups, (seconds, _) = dict(grouping.groups), self._totals()
            moves = self._finder.moves(list(groups))
            changes = {x: found for x in moves if x not in tried and (found := grouping.change(x))}
            if not changes:
                return
            tried.add(move := max(changes, key=lambda x: Prospect(changes[x]).gain(0)))
            if Prospect(change := changes[move]).gain(0) < -seconds / 2 or grouping.makes_a_cycle(
                change
            ):
                continue
            grouping.apply(change)
            self._undoing = {(group.outputs, group.price) for group in change.old}
            self._improve(self._finder.moves, 1, 1)
            self._undoing = set()
            for group in grouping.groups:
                if self._totals()[0] < seconds * (1 + self._doubt):
                    self._prices.tune(group.price, group.region)
            if self._totals()[0] >= seconds:
                grouping.restore(groups)

    def _limit_flops(self, most: float, done: float) -> None:
        """Taxes FLOPs until they are few enough, and takes that back if it costs too much time.

        The estimates leave out energy, and are least sure of the kernels that recompute.
        """
        grouping, limit = self._grouping, max(most * self._own_flops, self._own_flops + _FREE_FLOPS)
        groups, tax, (seconds, flops) = dict(grouping.groups), self._tax, self._totals()
        if flops <= limit or self._finder.is_small:
            return
        for factor in _TAXES:
            self._tax = max(factor / (2 * self._prices.rates.narrow_products), tax)
            self._improve(self._finder.moves, done, done)
            slower, flops = self._totals()
            if slower > MUCH_FASTER * seconds:
                break
            if flops <= limit:
                return
        grouping.restore(groups)
        self._tax = tax

    def _totals(self) -> tuple[float, float]:
        prices = [group.price for group in self._grouping.groups if group.price]
        return sum(price.seconds for price in prices), sum(price.flops for price in prices)

    def _improve(
        self, moves_of: Callable[[list[StepGroup]], list[Move]], start: float, end: float
    ) -> None:
        """Makes moves in the order of their gain. Each round looks at the kernels of the last."""
        grouping, changed = self._grouping, self._grouping.in_order()
        wide: set[Move] = set()  # any change makes these stale, so they get one round only
        while changed:
            moves = moves_of(changed)
            queue, span = [], (end - start) / 2
            for number, move in enumerate(moves):
                self._report(start + span * number / len(moves))
                if move not in wide and (gain := self._gain(move)) is not None:
                    queue.append((-gain, number, move))
                if move in self._prospects and len(self._prospects[move].old) > 2 * FEW_KERNELS:
                    wide.add(move)
            heapq.heapify(queue)
            changed, start = [], start + span
            while queue:
                _, number, move = heapq.heappop(queue)
                if (gain := self._gain(move)) is None:
                    continue
                if queue and gain < -queue[0][0] - _NEARLY_BEST * abs(gain):
                    heapq.heappush(queue, (-gain, number, move))
                elif (change := grouping.change(move)) and self._is_confirmed(move, change):
                    grouping.apply(change)
                    changed += change.new
            changed = [group for group in changed if group in grouping.groups]

    def _gain(self, move: Move) -> float | None:
        """The seconds that a move is expected to save, or None if it is not worth trying."""
        prospect = self._prospects.get(move)
        if prospect is None or not all(map(self._grouping.groups.__contains__, prospect.old)):
            if (change := self._grouping.change(move)) is None:
                return None
            prospect = self._prospects[move] = Prospect(change)
        added, unsure = prospect.correction(self._prices.rates.launch) if self._doubt else (0, 0)
        gain, doubt = prospect.gain(self._tax) - added, unsure * self._doubt
        if doubt <= 0 or prospect.is_repair:
            return gain if gain > 0 else None
        overdraft = sum(work for times, work in _OVERDRAFTS if gain > times * self._least_hope)
        has_budget = self._prices.work < self._most_work + overdraft
        return gain + doubt / 2 if has_budget and gain + doubt > self._least_hope else None

    def _is_confirmed(self, move: Move, change: Change) -> bool:
        """Whether the change can be made, and still gains once its kernels are tuned."""
        undoes = any((group.outputs, group.price) in self._undoing for group in change.new)
        if undoes or self._grouping.makes_a_cycle(change):
            return False
        self._prospects[move] = Prospect(change)
        for group in change.new if self._doubt else ():
            if self._gain(move) is not None:
                self._prices.tune(group.price, group.region)
        gains = self._gain(move) is not None
        if move.store and self._doubt and not gains:
            for price in filter(None, (group.price for group in change.old)):
                price.futile_cuts += 1
        return gains
