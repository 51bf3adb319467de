"""`SymbolicKernel`: a program cut into tiles whose sizes are still variables."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from symtile.affine import Expr
from symtile.analysis.nodes import Node
from symtile.analysis.tile_analysis import TileAnalysis
from symtile.graph import operations as ops
from symtile.graph.inline import Value
from symtile.kernel.aliases import Aliases, find_aliases
from symtile.kernel.blocks import Block, at_least_one, product
from symtile.kernel.body.loops import shared_loops

_MOST_NESTS = 16


class LoopNest(NamedTuple):
    """The axes along which something is repeated, as numbers of the analysis's axes.

    It is done for each tile along `axes`. Along each axis in `unless_whole` it is done again only
    if one of the axes listed for it has several tiles. Otherwise it is hoisted out of that loop,
    and then costs nothing more if the same thing `is_made_outside` anyway.
    """

    axes: frozenset[int]
    unless_whole: tuple[tuple[int, frozenset[int]], ...] = ()
    is_made_outside: bool = False

    @property
    def all_axes(self) -> frozenset[int]:
        return self.axes.union(axis for axis, _ in self.unless_whole)


class BlockLoad(NamedTuple):
    """A block that is read from an input in each of `nests`, but not where an alias has its box."""

    block: Block
    aliases: Aliases
    nests: list[LoopNest]


class SymbolicKernel:
    """What one tile of the output loads, computes and stores, as blocks with symbolic sizes.

    The first `rank` axes of the analysis are the grid, and the others are loops. Costs and the
    rules of targets read this, so that they are formulas of the sizes.
    """

    def __init__(self, analysis: TileAnalysis, loops: list[list[Value]] | None = None) -> None:
        self.analysis = analysis
        self.rank = len(analysis.shape)
        self.blocks = _blocks_of(analysis)
        """One for each node of the analysis, users before their operands."""
        self._loops = loops

    def gathering_rows(self) -> "SymbolicKernel":
        """The kernel in which a tile may have several runtime offsets, with a box for each."""
        if not any(source.varies for x in self.blocks for source in x.node.access.sources):
            return self
        return SymbolicKernel(self.analysis.gathering_rows(), self._loops)

    @cached_property
    def shared_loops(self) -> list[list[Value]]:
        """Every reduction, cut or not, in groups that share a loop."""
        return self._loops or shared_loops(self.analysis.placed_outputs, self.analysis.shape)

    @cached_property
    def rows(self) -> list[int]:
        """The axes of the output that span the rows which the kernel reduces, as in a softmax.

        No reduction depends on such an axis. So a program that loops over a row to reduce it goes
        on to loop over the row's tiles, rather than leave each tile to reduce the row again.
        """
        outermost, reached = [], {block for block in self.blocks if block.is_output}
        for block in filter(reached.__contains__, self.blocks):
            if isinstance(block.node.value.operation, ops.Reduction):
                outermost.append(block.node)
            else:
                reached.update(block.operands)
        used = set[int]().union(*(node.access.axes for node in outermost))
        lengths = {s.extent for node in outermost for s in node.local.maps[0].ranges}
        return [
            n for n, extent in enumerate(self.analysis.shape) if n not in used and extent in lengths
        ]

    @cached_property
    def loads(self) -> list[BlockLoad]:
        inputs, nests = [block for block in self.blocks if block.is_input], self._enclosing_loops()
        return [
            BlockLoad(block, aliases, self._nests(block, nests[block]))
            for block, aliases in find_aliases(inputs)
        ]

    def _enclosing_loops(self) -> dict[Block, dict[tuple[range, ...], None]]:
        """For each block, the distinct stacks of loops in which it is made, the outermost first."""
        stacks: dict[Block, dict[tuple[range, ...], None]] = {block: {} for block in self.blocks}
        for block in self.blocks:
            if block.is_output:
                stacks[block][()] = None
            own = self.analysis.axes_cutting(block.node.value)
            for operand, outer in itertools.product(block.operands, stacks[block]):
                stack = [*outer, own]
                while stack and operand.node.access.axes.isdisjoint(stack[-1]):
                    stack.pop()  # a loop's invariants are made before it
                if len(stacks[operand]) < _MOST_NESTS:
                    stacks[operand][tuple(filter(None, stack))] = None
        return stacks

    def _nests(self, block: Block, stacks: Iterable[tuple[range, ...]]) -> list[LoopNest]:
        nests = [self._nest(block, loops) for loops in stacks]
        return [nest._replace(is_made_outside=LoopNest(nest.axes) in nests) for nest in nests]

    def _nest(self, block: Block, loops: tuple[range, ...]) -> LoopNest:
        used = block.node.access.axes
        looped_rows = self.rows if self.analysis.reductions else []
        axes = {axis for axis in range(self.rank) if axis in used or axis not in looped_rows}
        unless_whole = []
        for depth, loop in enumerate(loops):
            if used.isdisjoint(loop):
                inner = frozenset(axis for other in loops[depth:] for axis in other if axis in used)
                unless_whole += [(axis, inner) for axis in loop]
            else:
                axes.update(loop)
        return LoopNest(frozenset(axes), tuple(unless_whole))

    @cached_property
    def operations(self) -> list[Block]:
        """Every block in the order in which it is made: the loads, and then the program's order."""
        in_order = self.blocks[::-1]
        return [b for b in in_order if b.is_input] + [b for b in in_order if not b.is_input]

    @property
    def stores(self) -> list[Block]:
        return [block for block in self.blocks if block.is_output]


def last_uses(operands: Mapping[Block, Sequence[Block]]) -> Iterator[tuple[Block, list[Block]]]:
    """Each block in turn, with those of its `operands` that no later block needs."""
    uses = Counter(operand for needed in operands.values() for operand in needed)
    for block, needed in operands.items():
        uses.subtract(needed)
        yield block, [operand for operand in dict.fromkeys(needed) if not uses[operand]]


def _blocks_of(analysis: TileAnalysis) -> list[Block]:
    inputs, nodes = set(analysis.inputs), analysis.nodes
    roots = set(filter(None, analysis.roots))
    as_data = set(roots)
    for node in nodes:
        if node in as_data:
            as_data.update(_data_operands(node))
    blocks = {
        node: Block(
            node,
            is_input=node.value in inputs,
            is_output=node in roots,
            is_offset=node not in as_data,
            steps=tuple(node.tile.constraints.sizes[n] for n in analysis.axes_cutting(node.value)),
        )
        for node in nodes
    }
    for node, block in blocks.items():
        if analysis.gathers_rows:
            block.copies = _offsets_in_a_tile(node)
        block.operands = [blocks[operand] for operand in node.operands if operand]
    return list(blocks.values())


def _offsets_in_a_tile(node: Node) -> Expr:
    """The number of offsets, where those of different axes come from the same places."""
    sources = (source.access for source in node.access.sources)
    counts = dict.fromkeys(product(map(at_least_one, x.tile.size_map.results)) for x in sources)
    return product(counts)


def _data_operands(node: Node) -> list[Node]:
    """The operands of a node, less those that only give it one offset for each tile."""
    fixed = {source.value for x in node.operands if x for source in x.access.sources}
    offsets = {start.operand for start in node.local.starts}
    operands = enumerate(node.operands)
    return [x for number, x in operands if x and not (number in offsets and x.value in fixed)]
