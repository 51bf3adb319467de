"""`Block`: one tile that a kernel holds, with its sizes as expressions of the output's."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING

from symtile.affine import (
    Expr,
    FloorDiv,
    Kind,
    Mod,
    Var,
    as_expr,
    dims_of,
    maximum,
    minimum,
    simplify,
    substitution,
)
from symtile.analysis.nodes import Access, Node
from symtile.arguments import Shape
from symtile.tiling import NEVER, Condition, all_of, divides, equals, timed

if TYPE_CHECKING:
    from symtile.program.analysis import Analysis


_FEW_BLOCKS = 8
_MAX_TWINS = 32


@dataclass(eq=False, repr=False)
class Block:
    """The tile of one value, for one way in which the output reads it.

    `sizes`, `strides` and `volume` are expressions of the tile sizes `t0`, `t1`, ... An input
    that `is_offset` only says where other tiles start, so a kernel takes it as scalars.
    `steps` are the tile sizes that cut the axes which the value's instruction reduces.
    """

    node: Node
    is_input: bool
    is_output: bool
    is_offset: bool
    steps: tuple[Var, ...] = ()
    operands: list[Block] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.node.value.name

    @property
    def opcode(self) -> str:
        return self.node.value.instruction.opcode

    @property
    def shape(self) -> Shape:
        """The shape of the whole array."""
        return self.node.value.type.shape

    @property
    def bits(self) -> int:
        """What an element takes in memory."""
        return self.node.value.type.stored_bits

    @property
    def minor_to_major(self) -> Shape:
        return self.node.value.type.physical_layout.minor_to_major

    @property
    def is_transferred(self) -> bool:
        """Whether the tile moves between the array in memory and the kernel."""
        return self.is_output or (self.is_input and not self.is_offset)

    @cached_property
    def sizes(self) -> tuple[Expr, ...]:
        return tuple(map(at_least_one, self.node.tile.size_map.results))

    @property
    def strides(self) -> tuple[Expr, ...]:
        return self.node.tile.stride_map.results

    @property
    def volume(self) -> Expr:
        return product(self.sizes)

    @property
    def window(self) -> tuple[Expr, ...]:
        """The sizes of the dense box around the tile, for hardware that cannot skip elements."""
        return tuple(map(_window, self.sizes, self.strides, self.shape))

    def has_mask_of(self, other: Block) -> bool:
        a, b = self.node.map, other.node.map
        return (a.dims, a.constraints) == (b.dims, b.constraints)

    def __repr__(self) -> str:
        return f"<Block of {self.node.value}: [{', '.join(map(str, self.sizes))}]>"


def blocks_of(analysis: Analysis) -> list[Block]:
    """A block for each node, users before their operands."""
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


def with_twins(blocks: Sequence[Block]) -> Iterator[tuple[Block, dict[Block, Condition]]]:
    """Each block, with the earlier ones of its value that are the same box under some sizes."""
    first_read, coincide = cache(_first_read), cache(_coincide)
    counts = Counter(block.node.value for block in blocks)
    families: dict[object, list[Block]] = {}
    for block in timed(blocks):
        value, access = block.node.value, block.node.access
        # Among many blocks, only those that start at the same element are worth comparing.
        start = first_read(access) if counts[value] > _FEW_BLOCKS else None
        earlier = families.setdefault((value, access.sources, start), [])
        conditions = {other: coincide(access, other.node.access) for other in earlier[:_MAX_TWINS]}
        yield block, {other: c for other, c in conditions.items() if c != NEVER}
        earlier.append(block)


def product(factors: Iterable[Expr]) -> Expr:
    return math.prod(factors, start=as_expr(1))


def _data_operands(node: Node) -> list[Node]:
    fixed = {source.value for x in node.operands if x for source in x.access.sources}
    offsets = {start.operand for start in node.local.starts}
    operands = enumerate(node.operands)
    return [x for number, x in operands if x and not (number in offsets and x.value in fixed)]


def at_least_one(size: Expr) -> Expr:
    """A formula means nothing at invalid sizes, but bounds on products need it to be positive."""
    return size if size.lower >= 1 else maximum(size, 1)


def _window(size: Expr, stride: Expr, extent: int) -> Expr:
    if stride.lower >= -1 and stride.upper <= 1:
        return size
    step = simplify(maximum(stride, -stride))
    # Whole steps keep neighbouring windows aligned, but are no reason to leave the array.
    return simplify(minimum(size * step, maximum(extent, (size - 1) * step + 1)))


def _starts(access: Access) -> list[Expr]:
    """What each point of the output reads first, whatever the mask."""
    m = access.map
    points = dict(zip(m.dims, dims_of(access.extents), strict=True))
    return list(map(substitution(points | {s: s.lower for s in m.ranges}), m.results))


def _first_read(access: Access) -> tuple[Expr, ...]:
    origin = substitution(dict.fromkeys(access.map.dims + access.map.ranges, 0))
    return tuple(map(origin, access.map.results))


def _coincide(a: Access, b: Access) -> Condition:
    """The sizes at which two accesses with equal sources give the same box in every tile."""
    pairs = zip(a.tile.tile_map.results, b.tile.tile_map.results, strict=True)
    alike = [equals(x - y, 0) for x, y in pairs]
    gaps = [simplify(x - y) for x, y in zip(_starts(a), _starts(b), strict=True)]
    return all_of([*alike, *(c for gap in gaps for c in _never_moves(gap, a))])


def _never_moves(gap: Expr, access: Access) -> Iterator[Condition]:
    """Conditions under which `gap` is the same at the corner of every tile."""
    sizes = access.tile.constraints.sizes
    for atom, _ in gap.terms:
        if any(v.kind is not Kind.DIM for v in atom.inputs):
            yield NEVER
            continue
        for d in atom.inputs:
            t = sizes[d.index]
            yield equals(t, t.upper) | _repeats(atom, d, t)


def _repeats(atom: Expr, d: Var, t: Var) -> Condition:
    """The sizes at which a digit of `d` is the same at each tile's corner."""
    if isinstance(atom, Mod) and atom.dividend is d:
        return divides(atom.divisor, t)
    if isinstance(atom, Mod) and isinstance(atom.dividend, FloorDiv):
        row = atom.dividend
        return divides(row.divisor * atom.divisor, t) if row.dividend is d else NEVER
    return NEVER
