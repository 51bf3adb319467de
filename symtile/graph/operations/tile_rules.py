"""The forms of a tile rule: plain data that says how a result follows from its operands.

An operation's maps say which elements of each operand an element of the result reads. Its tile rule
says what is done with them. Whatever runs or emits tiles matches on these forms, and so needs to
know no operation's class.
"""

from dataclasses import dataclass

from symtile.affine import Expr
from symtile.graph.graph import Computation, TileRule


@dataclass(frozen=True)
class Apply(TileRule):
    """The instruction's own pointwise function, on one element of each operand."""


@dataclass(frozen=True)
class Position(TileRule):
    """Each element is its own index along `axis`."""

    axis: int


@dataclass(frozen=True)
class FirstInDomain(TileRule):
    """Each element comes from the first of `operands` whose map covers it, or else is zero.

    A pad is `(0, 1)`: the array where its map is in its domain, and the padding value elsewhere.
    """

    operands: tuple[int, ...]


@dataclass(frozen=True)
class Combine(TileRule):
    """`body` folds the elements over the range variables, less those outside the maps' domain.

    The first half of the operands are the arrays, and the second half their initial values.
    """

    body: Computation


@dataclass(frozen=True)
class SumOfProducts(TileRule):
    """The sum of a product over the range variables. A point outside any domain adds nothing.

    Each factor is itself the product of some operands. A dot is `((0,), (1,))`, and one with block
    scales is `((0, 2), (1, 3))`.
    """

    factors: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Reinterpret(TileRule):
    """The bits of the operand as another type, and zero outside its map's domain.

    If the operand's elements are wider, `part` says which piece of one is taken, as an expression
    in the result's dims. Otherwise it is 0. If they are narrower, the map's range variable lists
    the pieces that are joined. Either way, piece 0 has the low bits.
    """

    part: Expr
