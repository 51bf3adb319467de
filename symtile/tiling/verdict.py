"""`Verdict`: whether sizes are valid. The reason, witness and remedy are worked out on demand."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from symtile.affine import Attempt
from symtile.arguments import Ints, Shape, as_ints
from symtile.errors import TilingError, UndecidedError
from symtile.text import labelled, point_text
from symtile.tiling.clause import Clause
from symtile.tiling.conditions import NEVER
from symtile.tiling.constraint import Constraint
from symtile.tiling.witness import Cover, Witness

if TYPE_CHECKING:
    from symtile.render.picture import Picture


@dataclass
class Verdict:
    """The answer of `check`. It is true only if `status` is `"valid"`.

    `clause` is the one that failed, and `clause.origin` the instruction or target it comes from.
    """

    status: Literal["valid", "invalid", "unknown"]
    sizes: Shape
    constraint: Constraint
    clause: Clause | None = None
    note: str = ""  # why the status is unknown

    def __bool__(self) -> bool:
        return self.status == "valid"

    @property
    def reason(self) -> str:
        """The verdict and its cause, in a sentence."""
        return f"{self.summary}: {self.cause}" if self.cause else self.summary

    @property
    def summary(self) -> str:
        sizes = f"tile sizes {point_text(self.sizes)}"
        if self.status == "unknown":
            return f"it is unknown whether {sizes} are valid"
        origin = f" for {self.clause.origin}" if self.clause and self.clause.origin else ""
        return f"{sizes} are {self.status}{origin}"

    @property
    def cause(self) -> str:
        clause = self.clause
        if clause is None:
            return self.note
        broken = "no sizes are valid" if clause.condition == NEVER else f"they break `{clause}`"
        if not clause.condition.is_closed:
            broken = "they were tried, and fail"
        source = f"; in {clause.source}," if clause.source else ";"
        return f"{broken}{source} {clause.why}" if clause.why else broken

    @cached_property
    def witness(self) -> Witness | None:
        """Points that show the failure. None for a clause that is a rule and not a map's."""
        if self.clause and self.clause.group:
            with Attempt():
                return self.clause.group.witness(self.sizes)
        return None

    @cached_property
    def cover(self) -> Cover | None:
        """The smallest box around what the witness's tile reads, and how much it over-reads."""
        with Attempt():
            return self.witness.cover() if self.witness else None
        return None

    @cached_property
    def picture(self) -> Picture | None:
        """The witness, drawn: print it, or show it in a notebook."""
        from symtile.render.picture import draw_witness

        caption = f"{self.summary}\ncause: {self.cause}\nfix: {self.fix}"
        with Attempt():
            return draw_witness(self.witness, caption) if self.witness else None
        return None

    @cached_property
    def nearest(self) -> list[Shape]:
        """Valid sizes close to these, smaller and larger, closest first. Empty if these are."""
        return [] if self else self.constraint.nearest(self.sizes)

    @property
    def fix(self) -> str:
        if self:
            return ""
        if self.nearest:
            return f"use {' or '.join(map(point_text, self.nearest))}"
        with Attempt():
            if conflict := self.constraint.conflict():
                return f"no sizes are valid: {_explain(conflict)}"
        return "no valid sizes were found nearby; try sizes of 1, or whole axes"

    def require(self) -> None:
        """Raises `TilingError` for invalid sizes, and `UndecidedError` for unknown ones."""
        if self.status == "unknown":
            raise UndecidedError(self.summary, cause=self.cause, fix=self.fix)
        if not self:
            raise TilingError(self.summary, cause=self.cause, fix=self.fix)

    def __str__(self) -> str:
        rows = {"cause": self.cause, "witness": self.witness, "cover": self.cover, "fix": self.fix}
        return "\n".join([self.summary, *labelled(rows, width=8, indent=2)])

    def __repr__(self) -> str:
        return f"<Verdict: {self.summary}>"

    def _repr_svg_(self) -> str | None:
        return self.picture.svg() if self.picture else None


def judge(constraint: Constraint, sizes: Ints) -> Verdict:
    """The verdict of any constraint on `sizes`."""
    given = as_ints(sizes, "the tile sizes")
    try:
        clause = constraint.failure(constraint.bind(given))
    except UndecidedError as error:
        return Verdict("unknown", given, constraint, note=error.cause)
    return Verdict("invalid" if clause else "valid", given, constraint, clause)


def _explain(conflict: list[Clause]) -> str:
    clause, *others = conflict
    if others:
        listed = ", ".join(f"`{c}`" + (f" ({c.origin})" if c.origin else "") for c in conflict)
        return f"these cannot all hold: {listed}"
    if clause.fix:
        return clause.fix
    if clause.group is None:
        return f"relax the rule that {clause.why or clause}"
    return f"materialize {clause.origin or clause.source} in a kernel of its own"
