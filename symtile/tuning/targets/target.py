"""`Target`: what a kind of hardware, or its compiler, asks of each tile."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from symtile.affine import (
    Expr,
    Kind,
    as_expr,
)
from symtile.arguments import as_int
from symtile.dtypes import ELEMENTS
from symtile.errors import ArgumentError, ArgumentTypeError, SymtileError
from symtile.kernel.blocks import Block, at_least_one
from symtile.tiling import (
    ALWAYS,
    LARGEST_SIZE,
    NEVER,
    Clause,
    Condition,
    divides,
)

# A condition, the rule in words, and perhaps what to do when no sizes meet it.
Rule: TypeAlias = tuple[Condition | bool, str] | tuple[Condition | bool, str, str]

CUT_REDUCTIONS = (
    "an axis is read whole; if it is reduced, cut it with analyze(reductions=True) or --reductions"
)


@dataclass(frozen=True)
class Target:
    """A name, and a function that yields `(condition, why)` for each `Block` of a kernel.

    `padding` gives the sizes at which a block is stored, if they differ from its own. With
    several `buffers`, the kernel holds that many copies of each input and output block throughout.
    A boolean is stored in at least `pred_bits`. If it `gathers_rows`, a tile may have several
    runtime offsets, and fetches a box for each.

    >>> from symtile import load_hlo
    >>> from symtile.tiling import divides
    >>> def rules(block):
    ...     if block.is_input:
    ...         yield divides(32, block.sizes[-1]), "a warp loads 32 elements of a row"
    >>> a = load_hlo('''x = f32[8,96] parameter(0)
    ...                 y = f32[96,8] transpose(x), dimensions={1,0}''').analyze()
    >>> a.check((48, 8), target=Target("warp", rules)).nearest
    [(32, 8), (64, 8)]
    """

    name: str
    rules: Callable[[Block], Iterable[Rule]]
    padding: Callable[[Block], Sequence[Expr | int]] | None = None
    buffers: int = 1
    pred_bits: int = 1
    gathers_rows: bool = False

    def __post_init__(self) -> None:
        functions = [self.rules, *([] if self.padding is None else [self.padding])]
        if not isinstance(self.name, str) or not all(map(callable, functions)):
            raise ArgumentTypeError(
                "a target takes a name, and then functions of a block",
                fix="write Target('name', rules), where rules(block) yields (condition, why)",
            )
        as_int(self.buffers, "buffers", minimum=1)
        as_int(self.pred_bits, "pred_bits", minimum=1)

    def clauses(self, block: Block) -> Iterator[Clause]:
        """The rules for one block, checked."""
        origin = f"{self.name} at {block.node.value.instruction.label}"
        for rule in self._listed(self.rules, block):
            match rule:
                case (bool() | Condition() as holds, str(why), *fix):
                    if isinstance(holds, bool):
                        holds = ALWAYS if holds else NEVER
                    advice = "; ".join(map(str, fix)) if holds == NEVER else ""
                    yield Clause(holds, why, origin, fix=advice)
                case _:
                    raise ArgumentTypeError(
                        f"the target {self.name} gave {rule!r:.80} as a rule",
                        fix="yield a condition and a sentence, such as "
                        "`yield divides(8, block.sizes[0]), 'rows come in eights'`",
                    )

    def stored_sizes(self, block: Block) -> tuple[Expr, ...]:
        """The block's sizes after padding."""
        if self.padding is None:
            return block.sizes
        sizes = self._listed(self.padding, block)
        if len(sizes) != len(block.shape) or not all(isinstance(n, Expr | int) for n in sizes):
            raise ArgumentTypeError(
                f"the padding of the target {self.name} gave {sizes!r:.80} for {block}",
                fix="return an expression for each axis, built from block.sizes",
            )
        return tuple(at_least_one(as_expr(size)) for size in sizes)

    def _listed(self, function: Callable[[Block], Iterable[Any]], block: Block) -> list[Any]:
        try:
            found = function(block) or ()
            return list(found) if isinstance(found, Iterable) else [found]
        except SymtileError:
            raise
        except Exception as error:
            raise ArgumentError(
                f"the target {self.name} fails on {block}",
                cause=f"{type(error).__name__}: {error!s:.200}",
                fix="it gets every block, scalars too; compare sizes with within or equals",
            ) from error


def is_power_of_two(size: Expr) -> Condition:
    return divides(size, LARGEST_SIZE)


def element_bits(block: Block) -> int:
    """The width of the block's type, whatever its layout."""
    return ELEMENTS[block.node.value.type.element].bits


def fix_if_whole(block: Block, *axes: int) -> str:
    """What to do about a rule that one of `axes` breaks at all sizes."""
    variables = (v for axis in axes for v in block.node.map.results[axis].variables)
    return CUT_REDUCTIONS if any(v.kind is Kind.RANGE for v in variables) else ""
