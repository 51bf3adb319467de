"""`Block`: one tile that a kernel holds, with its sizes as expressions of the output's."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from symtile.affine import (
    Expr,
    Kind,
    Var,
    as_expr,
    maximum,
    minimum,
    simplify,
)
from symtile.analysis.nodes import Node
from symtile.arguments import Shape


@dataclass(eq=False, repr=False)
class Block:
    """The tile of one value, for one way in which the output reads it.

    `sizes`, `strides` and `volume` are expressions of the tile sizes `t0`, `t1`, ... An input
    that `is_offset` only says where other tiles start, so a kernel takes it as scalars.
    `steps` are the tile sizes that cut the axes which the value's instruction reduces. A tile
    holds `copies` such boxes, which is more than one only if it has several runtime offsets.
    """

    node: Node
    is_input: bool
    is_output: bool
    is_offset: bool
    steps: tuple[Var, ...] = ()
    copies: Expr = field(default_factory=lambda: as_expr(1))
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

    def follows_tile(self, axis: int) -> bool:
        """Whether the box's `axis` is just an axis of the output's tile or of a loop's step."""
        index = self.node.map.results[axis]
        return isinstance(index, Var) and index.kind is Kind.DIM

    def has_mask_of(self, other: Block) -> bool:
        a, b = self.node.map, other.node.map
        return (a.dims, a.constraints) == (b.dims, b.constraints)

    def __repr__(self) -> str:
        return f"<Block of {self.node.value}: [{', '.join(map(str, self.sizes))}]>"


def product(factors: Iterable[Expr]) -> Expr:
    return math.prod(factors, start=as_expr(1))


def at_least_one(size: Expr) -> Expr:
    """A formula means nothing at invalid sizes, but bounds on products need it to be positive."""
    return size if size.lower >= 1 else maximum(size, 1)


def _window(size: Expr, stride: Expr, extent: int) -> Expr:
    if stride.lower >= -1 and stride.upper <= 1:
        return size
    step = simplify(maximum(stride, -stride))
    # Whole steps keep neighbouring windows aligned, but are no reason to leave the array.
    return simplify(minimum(size * step, maximum(extent, (size - 1) * step + 1)))
