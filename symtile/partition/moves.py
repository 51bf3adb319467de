"""Where the search for a partition starts, and the moves that it may try from there."""

import heapq
from collections.abc import Collection, Iterator, Sequence

from symtile.arguments import Shape
from symtile.graph import operations as ops
from symtile.partition.dataflow import Dataflow, Vertex
from symtile.partition.grouping import Grouping, Move, StepGroup
from symtile.partition.prices import NO_KERNEL, Prices

SMALL_PROGRAM = 16
"""A program of up to this many values is offered more moves."""
FEW_KERNELS = 8
"""A value that more kernels share is paired with only this many, which keeps the search linear."""

_LONGEST_FIRST_CHAIN = 32
_MOST_CUTS_TO_MOVE = 48
_SHORT_KERNEL, _SHORT_KERNEL_IF_SMALL = 2, 16
"""Kernels that take fewer launches' time than this may be merged only to save a launch."""
_NEARBY = 128
"""Such kernels are at most this many values apart, so that equal layers keep equal kernels."""


class MoveFinder:
    """Has the `grouping` to start from, in which `forced` values are stored and `fused` are not."""

    def __init__(
        self, flow: Dataflow, prices: Prices, forced: Collection[Vertex], fused: Collection[Vertex]
    ) -> None:
        self._rates, self._fused = prices.rates, fused
        self._first = {x for x in _first_cuts(flow) if x not in fused}
        partials = [x for vertex in flow.vertices if vertex not in fused for x in vertex.partials]
        self.grouping = Grouping(flow, prices, [*self._first, *partials], forced)
        self.is_small = sum(not x.is_free for x in flow.vertices) <= SMALL_PROGRAM
        self._short: dict[Shape, list[Vertex]] = {}  # an output of each short kernel, in order

    def fusions(self, groups: Sequence[StepGroup]) -> list[Move]:
        """The moves that fuse one value of these kernels."""
        return list(dict.fromkeys(x for group in groups for x in self._fusions_of(group)))

    def moves(self, groups: Sequence[StepGroup]) -> list[Move]:
        """All the moves that involve these kernels."""
        self._short = {}
        for group in filter(self._is_short, self.grouping.in_order()):
            self._short.setdefault(group.outputs[0].value.type.shape, []).append(group.outputs[0])
        kernels = (group for group in groups if group.region)
        return list(dict.fromkeys(x for group in kernels for x in self._all_of(group)))

    def _fusions_of(self, group: StepGroup) -> Iterator[Move]:
        """Fuses something that the kernel reads or stores."""
        required = self.grouping.required
        return (Move(fuse=(x,)) for x in (*group.inputs, *group.outputs) if x not in required)

    def _all_of(self, group: StepGroup) -> Iterator[Move]:
        fusions = list(self._fusions_of(group))
        yield from fusions
        read = tuple(x for move in fusions for x in move.fuse if x in group.inputs)
        if len(read) > 1 and all(len(self.grouping.readers[x]) <= FEW_KERNELS for x in read):
            yield Move(fuse=read)
        first = group.outputs[0]
        for other in self._neighbours(group):
            yield Move(merge=(first, other) if first.number < other.number else (other, first))
        if len(group.outputs) > 1:
            yield from (Move(store=(vertex,)) for vertex in group.outputs)
        yield from self._cuts_within(group)

    def _neighbours(self, group: StepGroup) -> Iterator[Vertex]:
        """An output of each kernel that shares an array with this one, or might share a launch."""
        grouping, number = self.grouping, group.outputs[0].number
        for vertex in (*group.inputs, *group.outputs):
            sharing = [grouping.home.get(vertex), *grouping.readers[vertex]]
            others = [x.outputs[0] for x in sharing if x and x.region and x is not group]
            yield from heapq.nsmallest(FEW_KERNELS, others, key=lambda x: abs(x.number - number))
        if self._is_short(group):
            alike = self._short[group.outputs[0].value.type.shape]
            place = alike.index(group.outputs[0])
            nearest = alike[max(place - 2, 0) : place + 3]
            yield from (x for x in nearest if abs(x.number - number) <= _NEARBY)

    def _is_short(self, group: StepGroup) -> bool:
        if not group.price or len(group.outputs) >= FEW_KERNELS:
            return False
        launches = _SHORT_KERNEL_IF_SMALL if self.is_small else _SHORT_KERNEL
        return group.price.seconds < launches * self._rates.launch

    def _cuts_within(self, group: StepGroup) -> Iterator[Move]:
        assert group.region
        grouping = self.grouping
        fusible = [x for move in self._fusions_of(group) for x in move.fuse]
        fusible = [x for x in fusible if len(grouping.readers[x]) <= FEW_KERNELS]
        fusible = heapq.nlargest(FEW_KERNELS, fusible, key=lambda x: x.nbytes)
        computed = list(dict.fromkeys(group.region.computed))
        cuts = [
            x for x in computed if x not in grouping.stored and self._is_worth_storing(x, group)
        ]
        for vertex in computed:
            if vertex.partials and vertex not in self._fused:
                yield Move(store=vertex.partials, split=vertex)
        for vertex in cuts:
            yield Move(store=(vertex,))
            if len(cuts) <= _MOST_CUTS_TO_MOVE and len(grouping.computing[vertex]) <= FEW_KERNELS:
                # This moves a cut, where neither of its two steps alone would gain.
                near = (x for x in fusible if self.is_small or vertex.nbytes <= 2 * x.nbytes)
                yield from (Move(store=(vertex,), fuse=(x,)) for x in near)

    def _is_worth_storing(self, vertex: Vertex, group: StepGroup) -> bool:
        assert group.price
        seconds, rough = group.price.seconds, group.price.rough.seconds
        if vertex.is_free or vertex in self._fused or not vertex.users:
            return False
        if seconds >= min(NO_KERNEL, 2 * rough) or self.is_small:
            return True
        is_candidate = vertex in self._first or isinstance(vertex.value.operation, ops.Slice)
        return is_candidate and 2 * vertex.nbytes < seconds * self._rates.bandwidth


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
    if any(x.form.is_in_place or isinstance(x.value.operation, ops.ReduceWindow) for x in users):
        return False  # a library may take it
    if isinstance(operation, ops.Reshape | ops.Copy | ops.Broadcast | ops.Slice):
        return True
    if len(users) != 1 or not isinstance(operation, ops.Pointwise):
        return False
    (user,) = users
    return isinstance(user.value.operation, ops.Pointwise) and user.nbytes <= vertex.nbytes
