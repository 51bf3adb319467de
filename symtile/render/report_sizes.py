"""Draws which tile sizes are valid: a table of two axes, and a strip for each other one."""

from collections.abc import Iterable, Sequence
from enum import Enum

from symtile.affine import Attempt, Effort
from symtile.arguments import Shape
from symtile.render.markup import Markup, joined, svg, tag
from symtile.text import point_text
from symtile.tuning import Limits

_COLUMNS, _ROWS = 40, 20
_CELL = 20
_DIGIT = 6.2  # the width of a digit in a label
_STEPS = 1_500_000
_STEPS_PER_CLAUSE = 3


class _SizeState(Enum):
    VALID = "valid"
    MAP = "invalid for a map"
    RULE = "against the target or a requirement"
    MEMORY = "too large for the memory"
    UNKNOWN = "not decided"


def sizes_figure(limits: Limits, chosen: Shape, favoured: Sequence[Shape]) -> Markup:
    """The sizes around `chosen`. Of a long axis, it shows those in `favoured` among others."""
    return _SizesFigure(limits, chosen, favoured).html()


class _SizesFigure:
    def __init__(self, limits: Limits, chosen: Shape, favoured: Sequence[Shape]) -> None:
        self._limits = limits
        self._extents = limits.constraint.extents
        self._chosen = tuple(map(min, chosen, self._extents))
        self._favoured = favoured
        self._of_maps = set(limits.analysis.constraints.clauses)
        self._effort = Effort(_STEPS)
        self._seen: set[_SizeState] = set()
        self._is_sampled = False

    def html(self) -> Markup:
        axes = [axis for axis, extent in enumerate(self._extents) if extent > 1]
        if not axes:
            return tag("p", "The output has no axis to cut.")
        pair = sorted(sorted(axes, key=self._interest)[-2:])
        panels = [self._panel(pair[-1], pair[0] if pair[1:] else None)]
        panels += [self._panel(axis, None) for axis in axes if axis not in pair]
        states = [state for state in _SizeState if state in self._seen]
        legend = [tag("span", tag("i", class_=s.name.lower()), s.value) for s in states]
        legend.append(tag("span", tag("i", class_="chosen"), point_text(self._chosen)))
        notes = []
        if len(axes) > 2:
            notes.append(f"The other sizes stay as in {point_text(self._chosen)}.")
        if self._is_sampled:
            notes.append("Long axes are sampled.")
        return joined(
            tag("p", legend, class_="legend"),
            [tag("div", panel, class_="scroll") for panel in panels],
            tag("p", " ".join(notes), class_="note"),
        )

    def _interest(self, axis: int) -> tuple[int, ...]:
        t = self._limits.constraint.sizes[axis]
        clauses = [c for c in self._limits.constraint.clauses if t in c.condition.variables]
        is_kept = axis < len(self._limits.analysis.shape)
        return sum(c in self._of_maps for c in clauses), min(t.upper, _ROWS), is_kept, axis

    def _samples(self, axis: int, limit: int) -> list[int]:
        extent, chosen = self._extents[axis], self._chosen[axis]
        powers = [1 << n for n in range(extent.bit_length())]
        divisors = [n for n in range(1, min(extent, 4096)) if extent % n == 0]
        kinds: list[Iterable[int]] = [
            (chosen, 1, extent),
            [sizes[axis] for sizes in self._favoured[:4]],
            sorted(powers, key=lambda n: abs(n.bit_length() - chosen.bit_length())),
            _spread(divisors, limit // 4),
            [3 * n for n in powers],
            range(1, limit + 1 if extent <= 4 * limit else 9),
        ]
        ordered = dict.fromkeys(n for kind in kinds for n in kind if n <= extent)
        self._is_sampled |= extent > limit
        return sorted(list(ordered)[:limit])

    def _panel(self, across: int, down: int | None) -> Markup:
        columns = self._samples(across, _COLUMNS)
        rows = [0] if down is None else self._samples(down, _ROWS)
        left = 34 + _DIGIT * len(str(max(self._extents)))
        is_slanted = columns[-1] > 99
        top = 20 + (_DIGIT * 0.8 * len(str(columns[-1])) if is_slanted else 0.0)
        right = left + _CELL * len(columns)
        parts = [tag("text", f"t{across}", x=right + 8, y=top + 14, class_="name")]
        for number, size in enumerate(columns):
            x, y = left + _CELL * number + 9, top - 5
            slant = {"transform": f"rotate(-55 {x:g} {y:g})"} if is_slanted else {}
            anchor = "start" if is_slanted else "middle"
            parts.append(tag("text", size, x=x, y=y, text_anchor=anchor, class_="tick", **slant))
        if down is not None:
            parts.append(tag("text", f"t{down}", x=0, y=top + 14, class_="name"))
        for number, size in enumerate(rows):
            y, fixed = top + _CELL * number, {} if down is None else {down: size}
            if fixed:
                parts.append(tag("text", size, x=left - 6, y=y + 13, class_="tick row"))
            for place, column in enumerate(columns):
                parts.append(self._cell(fixed | {across: column}, left + _CELL * place, y))
        return svg(right + 60, top + _CELL * len(rows) + 4, "valid tile sizes", parts)

    def _cell(self, changes: dict[int, int], x: float, y: float) -> Markup:
        sizes = tuple(changes.get(axis, size) for axis, size in enumerate(self._chosen))
        state = self._state(sizes)
        self._seen.add(state)
        classes = state.name.lower() + (" chosen" if sizes == self._chosen else "")
        title = tag("title", f"{point_text(sizes)}: {state.value}")
        side = _CELL - 2
        return tag(
            "rect", title, x=f"{x:.0f}", y=f"{y:.0f}", width=side, height=side, class_=classes
        )

    def _state(self, sizes: Shape) -> _SizeState:
        constraint = self._limits.constraint
        with Attempt(), self._effort:
            self._effort.spend(_STEPS_PER_CLAUSE * len(constraint.clauses))
            clause = constraint.failure(constraint.bind(sizes))
            if clause is None:
                return _SizeState.VALID
            if clause in self._of_maps:
                return _SizeState.MAP
            return _SizeState.MEMORY if clause is self._limits.memory_clause else _SizeState.RULE
        return _SizeState.UNKNOWN


def _spread(values: Sequence[int], count: int) -> Sequence[int]:
    return values[:: max(1, len(values) // count)]
