"""A partition while it is searched for: which values are stored, and by which kernel."""

import graphlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symtile.partition.dataflow import Dataflow, Vertex
from symtile.partition.prices import Price, Prices
from symtile.partition.regions import Region, region_of

MOST_OUTPUTS = 12
"""The most arrays that one kernel stores."""


@dataclass(eq=False, slots=True)
class StepGroup:
    """The values of one step. An opaque instruction has no `region` and no `price`.

    Its `level` is above those of the steps that it reads from.
    """

    outputs: tuple[Vertex, ...]
    inputs: Sequence[Vertex]
    region: Region | None = None
    price: Price | None = None
    level: int = 0


class Move(NamedTuple):
    """A change to try. It names only values, so it outlives the kernels that it was made for.

    `store` gets a kernel of its own, also if it is stored already. If it is the partial results of
    a reduction, that is `split`. `fuse` is no longer stored, and so is computed by each of its
    readers. The kernels that store the two of `merge` become one.
    """

    store: tuple[Vertex, ...] = ()
    fuse: tuple[Vertex, ...] = ()
    merge: tuple[Vertex, ...] = ()
    split: Vertex | None = None


class Change(NamedTuple):
    """What a move would do: the groups that go, and those that come."""

    old: list[StepGroup]
    new: list[StepGroup]


class Grouping:
    """Each value in `stored` is a source, or an output of its `home`.

    `required` values stay stored. A `forced` one is also read from memory by all of its users.
    Collections of vertices are dicts wherever they are iterated, so that order is reproducible.
    """

    def __init__(
        self, flow: Dataflow, prices: Prices, stored: Iterable[Vertex], forced: Collection[Vertex]
    ) -> None:
        self._prices = prices
        self.forced = forced
        self.required = {*flow.required, *forced}
        self.stored = {*self.required, *stored}
        self.groups: dict[StepGroup, None] = {}
        self.home: dict[Vertex, StepGroup] = {}
        self.readers: defaultdict[Vertex, dict[StepGroup, None]] = defaultdict(dict)
        self.computing: defaultdict[Vertex, dict[StepGroup, None]] = defaultdict(dict)
        opaque = [StepGroup(tuple(x), list(dict.fromkeys(x[0].operands))) for x in flow.opaque]
        given = {*flow.sources, *(x for group in opaque for x in group.outputs)}
        pending = [*flow.required, *forced]
        for group in opaque:
            self._add(group)
        while pending:
            if (vertex := pending.pop()) not in given and vertex not in self.home:
                self._add(group := self._kernel([vertex]))
                pending += group.inputs
        self.stored = given.union(self.home)
        self._raise_levels(self.groups)

    def in_order(self) -> list[StepGroup]:
        return sorted(self.groups, key=lambda group: (group.level, group.outputs[0].number))

    def change(self, move: Move) -> Change | None:
        """None if the move does not apply to the partition as it now is."""
        merged = list(dict.fromkeys(self.home.get(vertex) for vertex in move.merge))
        if len(merged) == 1 or not all(group and group.region for group in merged):
            return None
        if not all(x in self.home and x not in self.required for x in move.fuse):
            return None
        old = dict.fromkeys(filter(None, merged))
        for vertex in move.fuse:
            old[self.home[vertex]] = None
            old.update(self.readers[vertex])
        for vertex in move.store:
            if vertex in self.home:
                old[self.home[vertex]] = None
            elif computing := self.computing.get(move.split or vertex):
                old.update(computing)
            else:
                return None
        leaving = {*move.fuse, *move.store}
        together = [[x for group in merged if group for x in group.outputs]]
        if len(together[0]) > MOST_OUTPUTS:
            return None
        apart = [group.outputs for group in old if group not in merged]
        outputs = [[x for x in xs if x not in leaving] for xs in (*together, *apart)]
        added = [vertex for vertex in move.store if vertex not in self.stored]
        self.stored.update(added)
        self.stored.difference_update(move.fuse)
        new = [self._kernel(vertices) for vertices in (*outputs, move.store) if vertices]
        self.stored.difference_update(added)
        self.stored.update(move.fuse)
        if unread := self._unread(old, new, move.fuse):
            if not set(unread).isdisjoint(added):
                return None
            return self.change(move._replace(fuse=(*move.fuse, *unread)))
        return None if any(map(self._hides_a_cut, new)) else Change(list(old), new)

    def _kernel(self, outputs: Sequence[Vertex]) -> StepGroup:
        region = region_of(sorted(outputs, key=lambda vertex: vertex.number), self.stored)
        return StepGroup(region.outputs, region.inputs, region, self._prices.of(region))

    def _unread(
        self, old: Collection[StepGroup], new: Sequence[StepGroup], fused: Sequence[Vertex]
    ) -> list[Vertex]:
        """The values that would be stored for no one."""
        read = {vertex for group in new for vertex in group.inputs}.union(fused)
        affected = [x for group in new for x in group.outputs]
        affected += [x for group in old for x in group.inputs]
        return [
            vertex
            for vertex in dict.fromkeys(affected)
            if vertex not in read
            and vertex not in self.required
            and all(reader in old for reader in self.readers[vertex])
        ]

    def _hides_a_cut(self, group: StepGroup) -> bool:
        if not (self.forced and group.region and group.outputs[1:]):
            return False
        return any(
            x in self.forced and x in group.outputs
            for vertex in group.region.computed
            for x in vertex.operands
        )

    def makes_a_cycle(self, change: Change) -> bool:
        if not any(group.outputs[1:] for group in (*change.old, *change.new)):
            return False  # each of these kernels reads only what its output depends on
        homes = {vertex: group for group in change.new for vertex in group.outputs}
        lowest = min(group.level for group in change.old)
        needs: dict[StepGroup, list[StepGroup]] = {}
        pending = list(change.new)
        while pending:
            if (group := pending.pop()) not in needs:
                found = (homes.get(x) or self.home.get(x) for x in group.inputs)
                needs[group] = [x for x in found if x and (x.level > lowest or x in change.new)]
                pending += needs[group]
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError:
            return True
        return False

    def apply(self, change: Change) -> None:
        for group in change.old:
            del self.groups[group]
            for vertex in group.outputs:
                del self.home[vertex]
                self.stored.remove(vertex)
            for groups in self._lists_of(group):
                del groups[group]
        for group in change.new:
            self._add(group)
            self.stored.update(group.outputs)
        self._raise_levels(change.new)

    def restore(self, groups: Collection[StepGroup]) -> None:
        """Goes back to the partition that had these groups."""
        old = [group for group in self.groups if group not in groups]
        self.apply(Change(old, [group for group in groups if group not in self.groups]))

    def _add(self, group: StepGroup) -> None:
        group.level = group.outputs[0].number
        self.groups[group] = None
        self.home.update(dict.fromkeys(group.outputs, group))
        for groups in self._lists_of(group):
            groups[group] = None

    def _lists_of(self, group: StepGroup) -> Iterator[dict[StepGroup, None]]:
        yield from (self.readers[vertex] for vertex in group.inputs)
        computed = dict.fromkeys(group.region.computed if group.region else ())
        yield from (self.computing[vertex] for vertex in computed if not vertex.is_free)

    def _raise_levels(self, groups: Iterable[StepGroup]) -> None:
        """Puts these groups, and then their readers, above all that they read from."""
        pending = list(groups)
        for group in pending:
            below = [self.home[x].level for x in group.inputs if x in self.home]
            group.level = max(group.level, 1 + max(below, default=0))
        while pending:
            group = pending.pop()
            for vertex in group.outputs:
                for reader in self.readers[vertex]:
                    if reader.level <= group.level:
                        reader.level = group.level + 1
                        pending.append(reader)
