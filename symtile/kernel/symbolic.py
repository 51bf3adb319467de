"""`SymbolicKernel`: a program cut into tiles whose sizes are still variables."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from symtile.analysis.nodes import Node
from symtile.analysis.tile_analysis import TileAnalysis
from symtile.kernel.aliases import Aliases, find_aliases
from symtile.kernel.blocks import Block


class BlockLoad(NamedTuple):
    """A block that is read from an input. It is not read again where an alias has its box."""

    block: Block
    aliases: Aliases


class SymbolicKernel:
    """What one tile of the output loads, computes and stores, as blocks with symbolic sizes.

    The first `rank` axes of the analysis are the grid, and the others are loops. Costs and the
    rules of targets read this, so that they are formulas of the sizes.
    """

    def __init__(self, analysis: TileAnalysis) -> None:
        self.analysis = analysis
        self.rank = len(analysis.shape)
        self.blocks = _blocks_of(analysis)
        """One for each node of the analysis, users before their operands."""

    @cached_property
    def loads(self) -> list[BlockLoad]:
        inputs = [block for block in self.blocks if block.is_input]
        return [BlockLoad(block, aliases) for block, aliases in find_aliases(inputs)]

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
    as_data = set(nodes[:1])
    for node in nodes:
        if node in as_data:
            as_data.update(_data_operands(node))
    blocks = {
        node: Block(
            node,
            is_input=node.value in inputs,
            is_output=node is nodes[0],
            is_offset=node not in as_data,
            steps=tuple(node.tile.constraints.sizes[n] for n in analysis.axes_cutting(node.value)),
        )
        for node in nodes
    }
    for node, block in blocks.items():
        block.operands = [blocks[operand] for operand in node.operands if operand]
    return list(blocks.values())


def _data_operands(node: Node) -> list[Node]:
    """The operands of a node, less those that only give it one offset for each tile."""
    fixed = {source.value for x in node.operands if x for source in x.access.sources}
    offsets = {start.operand for start in node.local.starts}
    operands = enumerate(node.operands)
    return [x for number, x in operands if x and not (number in offsets and x.value in fixed)]
