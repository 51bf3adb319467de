"""Composes maps from one output back to every value, merging equal ones."""

import heapq
from collections import Counter
from collections.abc import Container, Mapping, Sequence

from symtile.affine import IndexingMap, Kind, Var, dims_of
from symtile.analysis.canonical import as_ranges, condensed, renumbered
from symtile.analysis.local_maps import local_maps_of
from symtile.analysis.nodes import Access, Node, RuntimeSource
from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.errors import LimitError
from symtile.graph.inline import Value
from symtile.tiling import unmasked

MAX_MAPS_OF_A_VALUE = 5_000
MAX_NODES = 1_000_000
MAX_OFFSET_READS = 128


class Propagation:
    """`nodes` has each distinct (value, map) pair under `roots`, users before their operands.

    Each root comes with the axis of `extents` that each of its own runs along, if any does.
    `cut_axes` gives, for some reductions, the axes of `extents` that their range variables become.
    Given `ends`, it stops at those values, and maps keep every variable that their masks mention.
    """

    def __init__(
        self,
        roots: Sequence[tuple[Value, Sequence[int | None]]],
        extents: Shape,
        cut_axes: Mapping[Value, range],
        ends: Container[Value] = (),
    ) -> None:
        self.nodes: list[Node] = []
        self._extents = extents
        self._cut_axes = cut_axes
        self._ends = ends
        self._exact = bool(ends)
        self._accesses: dict[tuple[IndexingMap, tuple[RuntimeSource, ...]], Access] = {}
        self._composed: dict[tuple[Access, IndexingMap], Access | None] = {}
        self._unmasked: dict[Access, Access] = {}
        self._constants: dict[Value, Array] = {}
        self._waiting: dict[Value, dict[Access, Node]] = {}
        self._load: Counter[Value] = Counter()
        self._queue: list[tuple[int, int, Value]] = []
        self._absorbed: dict[Node | None, Node] = {}
        dims = dims_of(extents)
        self.roots: list[Node | None] = []
        for root, placement in roots:
            m = IndexingMap(dims, [0 if axis is None else dims[axis] for axis in placement])
            self.roots.append(
                self._node(root, self._standard(m, (), root)) if root.type.size else None
            )
        while self._queue:
            value = heapq.heappop(self._queue)[-1]
            for node in self._widest(list(self._waiting.pop(value).values())):
                self._expand(node)
        for node in self.nodes if self._absorbed else ():
            node.operands = [self._absorbed.get(operand, operand) for operand in node.operands]

    def _node(self, value: Value, access: Access | None) -> Node | None:
        if access is None:
            return None
        if value not in self._waiting:
            self._waiting[value] = {}
            heapq.heappush(self._queue, (-value.order, value.leaf, value))
        nodes = self._waiting[value]
        if access not in nodes:
            step = (
                next(iter(nodes.values())).local if nodes else local_maps_of(value, self._constants)
            )
            nodes[access] = Node(value, access, step)
            self._load[value] += _weight(access.map)
        if self._load[value] > MAX_MAPS_OF_A_VALUE or len(self.nodes) > MAX_NODES:
            raise LimitError(
                f"the output reads {value.instruction.label} and its users in too many ways",
                cause=f"the limits are {MAX_MAPS_OF_A_VALUE:,} a value, or fewer if they nest "
                f"divisions, and {MAX_NODES:,} in all",
                fix="analyse one fusion at a time",
            )
        return nodes[access]

    def _widest(self, nodes: list[Node]) -> list[Node]:
        """One value's nodes, less each that is another with a narrower mask."""
        if self._exact or len(nodes) == 1:
            return nodes
        groups: dict[Access, list[Node]] = {}
        for node in sorted(nodes, key=lambda node: node.access.narrowness):
            kept = groups.setdefault(self._without_mask(node.access), [])
            if wider := next((x for x in kept if x.access.lets_through(node.access)), None):
                self._absorbed[node] = wider
            else:
                kept.append(node)
        return [node for node in nodes if node not in self._absorbed]

    def _without_mask(self, access: Access) -> Access:
        if access not in self._unmasked:
            m = unmasked(access.map, self._extents)
            is_same = m is access.map
            plain = None if is_same else self._standard(m, access.sources, access.origin)
            self._unmasked[access] = plain or access
        return self._unmasked[access]

    def _expand(self, node: Node) -> None:
        self.nodes.append(node)
        if node.value not in self._ends:
            for operand, local in zip(node.value.operands, node.local.maps, strict=True):
                node.operands.append(self._node(operand, self._operand_access(node, local)))

    def _operand_access(self, node: Node, local: IndexingMap) -> Access | None:
        value = node.value
        if value.instruction.is_opaque and not self._exact:
            # It runs once for all tiles, so no tile's mask applies.
            return self._standard(local.replace(dims=dims_of(self._extents)), (), value)
        if value in self._cut_axes and local.ranges:
            return self._compose(node, *_with_axes(node.map, local, self._cut_axes[value]))
        if local.runtime:
            return self._compose(node, node.map, local)
        key = (node.access, local)
        if key not in self._composed:
            self._composed[key] = self._compose(node, node.map, local)
        return self._composed[key]

    def _compose(self, node: Node, outer: IndexingMap, local: IndexingMap) -> Access | None:
        if outer is node.map and local == IndexingMap.identity(node.value.type.shape):
            return None if local.is_known_empty else node.access
        try:
            m = outer.then(_unguarded(local, outer, node.value.type.shape))
        except LimitError as error:
            raise LimitError(
                f"the map through {node.value.instruction.label} is too intricate",
                cause=error.message,
                fix="materialize it, or analyse one fusion at a time",
            ) from None
        if m.is_known_empty:
            return None
        sources: list[RuntimeSource | None] = list(node.access.sources)
        for start in node.local.starts if local.runtime else ():
            holder = node.value.operands[start.operand]
            access = self._operand_access(node, start.map)
            if access and access.read_with.isdisjoint(access.map.ranges):
                sources.append(RuntimeSource(holder, self._without_mask(access)))
            else:
                sources.append(None)
        m = _with_sources(m, sources) if local.runtime else m
        return self._standard(m, sources, node.value)

    def _standard(
        self, m: IndexingMap, sources: Sequence[RuntimeSource | None], origin: Value
    ) -> Access | None:
        """The one access that stands for all equal ones, or None if the map reads nothing."""
        m = m if self._exact else condensed(m)
        if m.is_known_empty:
            return None
        m, kept = renumbered(m)
        access = Access(m, tuple(filter(None, (sources[n] for n in kept))), self._extents, origin)
        if len(access.chain) > MAX_OFFSET_READS:
            raise LimitError(
                f"the offsets of {origin.instruction.label} take over {MAX_OFFSET_READS} lookups",
                fix="analyse one fusion at a time",
            )
        return self._accesses.setdefault((m, access.sources), access)


def _with_sources(m: IndexingMap, sources: Sequence[RuntimeSource | None]) -> IndexingMap:
    """Offsets from one source become one variable. One with none sweeps its whole axis."""
    m = as_ranges(m, [v for v, source in zip(m.runtime, sources, strict=True) if not source])
    first: dict[object, Var] = {}
    shared = {
        v: first.setdefault((source, v.bounds), v)
        for v, source in zip(m.runtime, sources, strict=True)
    }
    return m.substitute(shared).simplify() if len(first) < len(shared) else m


def _weight(m: IndexingMap) -> int:
    """How many affine maps take as long to compose as `m`, roughly."""
    return 1 + 3 * max((atom.depth for e in m.results for atom, _ in e.terms), default=0)


def _unguarded(local: IndexingMap, outer: IndexingMap, shape: Shape) -> IndexingMap:
    """`local` without the bounds that only say an index lies within `shape`.

    `outer` keeps to them anyway, but intervals may not show it, and the leftover masks would tell
    equal maps apart.
    """
    widened = {
        d: d.within(min(e.lower, 0), max(e.upper, d.upper))
        for d, e, extent in zip(local.dims, outer.results, shape, strict=False)
        if d.extent == extent and not 0 <= e.lower <= e.upper < extent
    }
    return local.rebind(widened) if widened else local


def _with_axes(
    outer: IndexingMap, local: IndexingMap, axes: range
) -> tuple[IndexingMap, IndexingMap]:
    """Two maps whose composition has some of the first one's dims for the second one's ranges."""
    promoted = {s: Var(Kind.DIM, n, *s.bounds) for n, s in enumerate(local.ranges, len(local.dims))}
    return (
        outer.replace(results=(*outer.results, *(outer.dims[axis] for axis in axes))),
        local.substitute(promoted, dims=(*local.dims, *promoted.values()), ranges=(), names=()),
    )
