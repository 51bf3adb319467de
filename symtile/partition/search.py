"""Looks for the partition with the least estimated time, one move at a time.

It starts with most values stored. By the rough model, it fuses them into their readers in the order
of their gain, and then tries every other move until none gains. Then it tunes each kernel, and
tries the most promising moves again by the device model, for as long as its budget of work lasts.
"""

import heapq
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from symtile.arguments import Shape
from symtile.graph import operations as ops
from symtile.partition.dataflow import Dataflow, Vertex
from symtile.partition.grouping import Change, Grouping, Move, StepGroup
from symtile.partition.prices import NO_KERNEL, Price, Prices

SPARE_WORK = 500
"""The work of tuning, as `Prices` counts it, that may go into kernels only to compare them.

A program with many distinct kernels gets more, and so does a small one.
"""

MOST_FLOPS = 1.25
"""How many times the program's own FLOPs a partition may take, unless that is much faster."""
MUCH_FASTER = 1.5
SMALL_PROGRAM = 16
"""With up to this many values, the search also tries to climb out of a local optimum."""

_SPARE_WORK_IF_SMALL = 1500
_MOST_DETOURS = 40
_FREE_FLOPS = 250e6
_ROUGH_MARGIN = 0.1
"""The rough model does not see padding, so it keeps this far below `MOST_FLOPS`."""
_TAXES = (2, 8, 32)
_LONGEST_FIRST_CHAIN = 32
_FEW_KERNELS = 8
"""A value that more kernels share is paired with only this many, which keeps the search linear."""
_LEAST_GAIN = 1e-4
"""The share of the time of the kernels it replaces that a move must save."""
_LEAST_HOPE = 0.003
"""The share of the time of all distinct kernels that a move must promise, to be worth tuning."""
_OVERDRAFTS = ((5, 500), (50, 3000))
"""A move that promises so many times more may overdraw the budget by so much work."""
_DOUBT, _DOUBT_IF_SMALL = 0.1, 0.6
"""By how much a kernel may prove faster than expected."""
_FAMILIAR = 0.2
"""The share of that doubt that is left for a kernel with the same reductions as a tuned one."""
_SHORT_KERNEL, _SHORT_KERNEL_IF_SMALL = 2, 16
"""Kernels that take fewer launches' time than this may be merged only to save a launch."""
_NEARBY = 128
"""Such kernels are at most this many values apart, so that equal layers keep equal kernels."""


class _Prospect(NamedTuple):
    """What is kept of a change, to judge it while the `old` kernels last.

    Each of the `new` prices comes with those of the old kernels that it is a variant of.
    """

    old: list[StepGroup]
    new: list[tuple[Price, list["_Original"]]]


class _Original(NamedTuple):
    """A kernel that a new one is a variant of. It `is_within` that, or else has lost its end."""

    price: Price
    is_within: bool

    @property
    def missed(self) -> float:
        """What the rough model misses here, it misses there too. But the end may be the cause."""
        seconds, rough = self.price.seconds, self.price.rough.seconds
        return (
            min(seconds - rough, math.inf if self.is_within else rough / 2)
            if self.price.tiling
            else 0
        )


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
        self._prospects: dict[Move, _Prospect] = {}
        self._doubt = 0.0  # until the kernels are tuned, rough times are taken as they are
        self._short: dict[Shape, list[Vertex]] = {}
        self._most_work = 0.0
        self._least_hope = 0.0
        self._own_flops = sum(x.form.flops * x.value.type.size for x in flow.vertices)
        self._is_small = sum(not x.is_free for x in flow.vertices) <= SMALL_PROGRAM
        self._undoing: set[tuple[tuple[Vertex, ...], Price | None]] = set()
        self._tax = 0.0  # the seconds that each FLOP counts for, beyond the time it takes

    def best(self) -> Grouping:
        grouping, prices, work = self._grouping, self._prices, self._prices.work
        self._improve(self._fusions, 0, 0.2)
        self._improve(self._moves, 0.2, 0.5)
        self._limit_flops(MOST_FLOPS - _ROUGH_MARGIN, 0.5)
        for number, group in enumerate(grouping.in_order()):
            self._report(0.5 + 0.2 * number / len(grouping.groups))
            prices.tune(group.price, group.region)
        distinct = dict.fromkeys(group.price for group in grouping.groups)
        self._least_hope = _LEAST_HOPE * sum(x.seconds for x in distinct if x and x.tiling)
        spare = _SPARE_WORK_IF_SMALL if self._is_small else max(prices.work - work, SPARE_WORK)
        self._doubt, self._most_work = _DOUBT, prices.work + spare
        self._improve(self._moves, 0.7, 1)
        if self._is_small:
            self._doubt = _DOUBT_IF_SMALL
            self._improve(self._moves, 1, 1)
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
            self._short = self._short_kernels()
            moves = (x for group in groups if group.region for x in self._moves(group))
            changes = {x: found for x in moves if x not in tried and (found := grouping.change(x))}
            if not changes:
                return
            tried.add(move := min(changes, key=lambda x: _loss(changes[x])))
            if _loss(change := changes[move]) > seconds / 2 or grouping.makes_a_cycle(change):
                continue
            grouping.apply(change)
            self._undoing = {(group.outputs, group.price) for group in change.old}
            self._improve(self._moves, 1, 1)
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
        if flops <= limit or self._is_small:
            return
        for factor in _TAXES:
            self._tax = max(factor / (2 * self._prices.rates.narrow_products), tax)
            self._improve(self._moves, done, done)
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
        self, moves_of: Callable[[StepGroup], Iterable[Move]], start: float, end: float
    ) -> None:
        """Makes moves in the order of their gain. Each round looks at the kernels of the last."""
        grouping, changed = self._grouping, self._grouping.in_order()
        wide: set[Move] = set()  # any change makes these stale, so they get one round only
        while changed:
            self._short = self._short_kernels()
            moves = dict.fromkeys(x for group in changed if group.region for x in moves_of(group))
            queue, span = [], (end - start) / 2
            for number, move in enumerate(moves):
                self._report(start + span * number / len(moves))
                if move not in wide and (gain := self._gain(move)) is not None:
                    queue.append((-gain, number, move))
                if move in self._prospects and len(self._prospects[move].old) > 2 * _FEW_KERNELS:
                    wide.add(move)
            heapq.heapify(queue)
            changed, start = [], start + span
            while queue:
                _, number, move = heapq.heappop(queue)
                if (gain := self._gain(move)) is None:
                    continue
                if queue and gain < -queue[0][0]:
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
            prospect = self._prospects[move] = _prospect_of(change)
        before = sum(group.price.seconds for group in prospect.old if group.price)
        flops = sum(group.price.flops for group in prospect.old if group.price)
        gain, doubt = before * (1 - _LEAST_GAIN) + self._tax * flops, 0.0
        for price, originals in prospect.new:
            gain -= price.seconds + self._tax * price.flops
            if self._doubt and not price.is_tuned:
                missed = sum(x.missed for x in originals)
                gain -= missed
                is_familiar = any(x.price.reductions == price.reductions for x in originals)
                unsure = price.seconds - self._prices.rates.launch + 2 * abs(missed)
                doubt += self._doubt * unsure * (_FAMILIAR if is_familiar else 1)
        if not doubt or before >= NO_KERNEL:
            return gain if gain > 0 else None
        overdraft = sum(work for times, work in _OVERDRAFTS if gain > times * self._least_hope)
        has_budget = self._prices.work < self._most_work + overdraft
        return gain + doubt / 2 if has_budget and gain + doubt > self._least_hope else None

    def _is_confirmed(self, move: Move, change: Change) -> bool:
        """Whether the change can be made, and still gains once its kernels are tuned."""
        undoes = any((group.outputs, group.price) in self._undoing for group in change.new)
        if undoes or self._grouping.makes_a_cycle(change):
            return False
        self._prospects[move] = _prospect_of(change)
        for group in change.new if self._doubt else ():
            if self._gain(move) is not None:
                self._prices.tune(group.price, group.region)
        return self._gain(move) is not None

    # The moves that involve a kernel

    def _fusions(self, group: StepGroup) -> Iterator[Move]:
        """Fuses something that the kernel reads or stores."""
        required = self._grouping.required
        return (Move(fuse=(x,)) for x in (*group.inputs, *group.outputs) if x not in required)

    def _moves(self, group: StepGroup) -> Iterator[Move]:
        fusions = list(self._fusions(group))
        yield from fusions
        read = tuple(x for move in fusions for x in move.fuse if x in group.inputs)
        if len(read) > 1 and all(len(self._grouping.readers[x]) <= _FEW_KERNELS for x in read):
            yield Move(fuse=read)
        first = group.outputs[0]
        for other in self._neighbours(group):
            yield Move(merge=(first, other) if first.number < other.number else (other, first))
        if len(group.outputs) > 1:
            yield from (Move(store=(vertex,)) for vertex in group.outputs)
        yield from self._cuts_within(group)

    def _neighbours(self, group: StepGroup) -> Iterator[Vertex]:
        """An output of each kernel that shares an array with this one, or might share a launch."""
        grouping, number = self._grouping, group.outputs[0].number
        for vertex in (*group.inputs, *group.outputs):
            sharing = [grouping.home.get(vertex), *grouping.readers[vertex]]
            others = [x.outputs[0] for x in sharing if x and x.region and x is not group]
            yield from heapq.nsmallest(_FEW_KERNELS, others, key=lambda x: abs(x.number - number))
        if self._is_short(group):
            alike = self._short[group.outputs[0].value.type.shape]
            place = alike.index(group.outputs[0])
            nearest = alike[max(place - 2, 0) : place + 3]
            yield from (x for x in nearest if abs(x.number - number) <= _NEARBY)

    def _short_kernels(self) -> dict[Shape, list[Vertex]]:
        """An output of each, in order, by its shape."""
        found: dict[Shape, list[Vertex]] = {}
        for group in filter(self._is_short, self._grouping.in_order()):
            found.setdefault(group.outputs[0].value.type.shape, []).append(group.outputs[0])
        return found

    def _is_short(self, group: StepGroup) -> bool:
        if not group.price or len(group.outputs) >= _FEW_KERNELS:
            return False
        launches = _SHORT_KERNEL_IF_SMALL if self._is_small else _SHORT_KERNEL
        return group.price.seconds < launches * self._prices.rates.launch

    def _cuts_within(self, group: StepGroup) -> Iterator[Move]:
        assert group.region
        grouping = self._grouping
        fusible = [x for move in self._fusions(group) for x in move.fuse]
        fusible = [x for x in fusible if len(grouping.readers[x]) <= _FEW_KERNELS]
        for vertex in dict.fromkeys(group.region.computed):
            if vertex.partials and vertex not in self._fused:
                yield Move(store=vertex.partials, split=vertex)
            if vertex not in grouping.stored and self._is_worth_storing(vertex, group):
                yield Move(store=(vertex,))
                if len(grouping.computing[vertex]) <= _FEW_KERNELS:
                    # This moves a cut, where neither of its two steps alone would gain.
                    near = (x for x in fusible if self._is_small or vertex.nbytes <= 2 * x.nbytes)
                    yield from (Move(store=(vertex,), fuse=(x,)) for x in near)

    def _is_worth_storing(self, vertex: Vertex, group: StepGroup) -> bool:
        assert group.price
        seconds, rough = group.price.seconds, group.price.rough.seconds
        if vertex.is_free or vertex in self._fused or not vertex.users:
            return False
        if seconds >= min(NO_KERNEL, 2 * rough) or self._is_small:
            return True
        is_candidate = vertex in self._first or isinstance(vertex.value.operation, ops.Slice)
        return is_candidate and 2 * vertex.nbytes < seconds * self._prices.rates.bandwidth


def _loss(change: Change) -> float:
    old, new = (sum(x.price.seconds for x in groups if x.price) for groups in change)
    return new - old


def _prospect_of(change: Change) -> _Prospect:
    """A variant has all the reductions of an old kernel, or for lack of any, its first output."""
    old = [(x.region.reductions, x.outputs[:1], x.price) for x in change.old if x.region]
    new = []
    for group in change.new:
        if group.region and group.price:
            has_all = set(group.region.computed).issuperset
            originals = [
                _Original(price, has_all(first))
                for reductions, first, price in old
                if price and has_all(reductions or first)
            ]
            new.append((group.price, originals))
    return _Prospect(change.old, new)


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
    operation, users = vertex.value.operation, set(vertex.users)
    if any(isinstance(user.value.operation, ops.ReduceWindow) for user in users):
        return False  # a library may take it
    if isinstance(operation, ops.Reshape | ops.Copy | ops.Broadcast | ops.Slice):
        return True
    if len(users) != 1 or not isinstance(operation, ops.Pointwise):
        return False
    (user,) = users
    return isinstance(user.value.operation, ops.Pointwise) and user.nbytes <= vertex.nbytes
