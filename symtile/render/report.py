"""`Report`: a program's tilings, constraints, graph and tiles, as HTML that needs no network."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial

from symtile.analysis.verdicts import ProgramVerdict
from symtile.arguments import Ints, Shape
from symtile.errors import UndecidedError
from symtile.graph.graph import Instruction
from symtile.kernel.blocks import Block
from symtile.kernel.kernel import Kernel
from symtile.partition import LeastCuts, least_cuts
from symtile.render.captions import device_notes, estimate_note, least_cuts_heading, materialize_fix
from symtile.render.markup import Markup, joined, table, tag
from symtile.render.names import short_names
from symtile.render.page import (
    Sections,
    cards,
    folded_source,
    left_out,
    note,
    sectioned,
    whole_page,
)
from symtile.render.report_device import (
    device_figures,
    memory_figure,
    neighbours_figure,
    time_figure,
)
from symtile.render.report_program import ProgramViews
from symtile.render.report_sizes import sizes_figure
from symtile.text import point_text
from symtile.tiling import NEVER, Clause, time_limit
from symtile.tuning import DeviceTiling, DeviceTilings, Gpu, Limits, Tiling, Tilings
from symtile.tuning.devices.verdicts import DeviceVerdict
from symtile.tuning.memory import LINE_BYTES
from symtile.tuning.traffic import TILE_BYTES

_TILINGS_SHOWN = 10
_CLAUSES_SHOWN = 100
_NAMES_SHOWN = 6
_LONGEST_NAME = 24

_COST_NOTE = (
    f"The cost is the bytes of all boxes loaded and stored, where a run of under {LINE_BYTES} "
    f"bytes counts as {LINE_BYTES}, plus {TILE_BYTES:,} for each tile. "
    "It is a model, not a measurement."
)
_FIGURES = {
    "sizes": "tile sizes",
    "grid": "grid",
    "peak": "peak of live tiles",
    "read": "bytes read",
    "vs minimum": "of the minimum",
    "padding": "padding",
    "run": "shortest run",
}


class Report:
    """Views of an analysis at `sizes`, or else at its best tiling. Notebooks show them all.

    Get one from `Analysis.report`. `html()` is the page that `symtile report` writes.
    """

    def __init__(
        self,
        tilings: Tilings | DeviceTilings,
        sizes: Ints | None = None,
        *,
        title: str = "",
        num_warps: int | None = None,
        num_stages: int | None = None,
    ) -> None:
        self._tilings, self._analysis = tilings, tilings.analysis
        self._title = title or ", ".join(map(repr, self._analysis.outputs))
        self._verdict: ProgramVerdict | None = None
        if isinstance(tilings, Tilings):
            self._limits = tilings.limits
            self._verdict = None if sizes is None else tilings.limits.check(sizes)
        else:
            self._limits = Limits(tilings.templates.symbolic)
            if sizes is not None:
                self._verdict = tilings.check(sizes, num_warps=num_warps, num_stages=num_stages)
        self._sections: Sections = {
            "tilings": ("Ranked tilings", self._ranking),
            "memory": ("Memory", self._memory),
            "time": ("Time", self._time),
            "sizes": ("Sizes nearby" if tilings.device else "Valid sizes", self._sizes),
            "constraints": ("Constraints", self._constraints),
            "program": ("Program", self._program),
            "kernel": ("Kernel", self._kernel),
            "tiles": ("Tiles", self._pictures),
            "pallas": ("Pallas specs", self._pallas),
        }

    def html(self) -> str:
        """The whole page."""
        return whole_page(self._title, self._fragment(self._sections, links=True))

    def fragment(self, *sections: str) -> str:
        """The heading and some sections, to go within another page."""
        return str(self._fragment(sections, links=False))

    def _repr_html_(self) -> str:
        return self.fragment(*self._sections)

    @time_limit()
    def _fragment(self, names: Iterable[str], *, links: bool) -> Markup:
        return sectioned(self._header(), {x: self._sections[x] for x in names}, links=links)

    @cached_property
    def _best(self) -> Sequence[Tiling | DeviceTiling]:
        try:
            return self._tilings.best(_TILINGS_SHOWN)
        except UndecidedError:  # the ranking's own section says why
            return []

    @cached_property
    def _shown(self) -> Tiling | DeviceTiling | None:
        """The tiling that the views are drawn for. Without a device, it is valid for the maps."""
        if self._verdict is None:
            return self._best[0] if self._best else None
        if isinstance(self._verdict, DeviceVerdict):
            return self._verdict.tiling
        sizes = self._verdict.sizes
        return self._tilings.at(sizes) if self._analysis.check(sizes) else None

    @cached_property
    def _box_sizes(self) -> Shape | None:
        """The sizes that are shown, if every tile at those sizes is a box."""
        shown = self._shown
        return shown.sizes if shown and self._analysis.check(shown.sizes) else None

    def _header(self) -> Markup:
        verdict, shown = self._verdict, self._shown
        if isinstance(self._tilings, DeviceTilings):
            facts = device_notes(self._tilings)
        else:
            facts = [*(f"{x} = {x.type}" for x in self._analysis.outputs), *self._limits.notes]
        parts = [tag("h1", self._title), tag("p", " · ".join(facts), class_="lead")]
        if verdict is not None and not verdict:
            text = str(verdict)
            if not verdict.nearest and self._least_cuts and "materialize" in verdict.fix:
                text = text.replace(verdict.fix, materialize_fix(self._least_cuts.names))
            summary, *details = text.splitlines()
            lines = [tag("p", line) for line in details]
            parts.append(tag("div", tag("p", tag("b", summary)), lines, class_="alert"))
        if isinstance(shown, DeviceTiling):
            parts.append(cards(device_figures(shown)))
        elif shown:
            figures = shown.summary()
            parts.append(cards({caption: figures[key] for key, caption in _FIGURES.items()}))
        return tag("header", parts)

    def _ranking(self) -> Markup:
        if conflict := self._tilings.conflict():
            heading = tag("p", tag("b", "No tiling fits. "), "These cannot all hold:")
            return joined(
                tag("div", heading, class_="alert"), _clause_table(conflict), self._way_on()
            )
        summaries, rows = [tiling.summary() for tiling in self._tilings.best(_TILINGS_SHOWN)], []
        names = short_names((x.get("largest", "") for x in summaries), _LONGEST_NAME)
        for rank, summary in enumerate(summaries, 1):
            is_shown = self._shown is not None and summary == self._shown.summary()
            cells = [tag("td", names.get(text, text)) for text in summary.values()]
            rows.append(tag("tr", tag("td", rank), cells, class_="chosen" if is_shown else None))
        device = self._tilings.device
        basis = estimate_note(device) if device else _COST_NOTE
        return joined(table(["#", *summaries[0]], rows, "ranked"), note(basis))

    @cached_property
    def _least_cuts(self) -> LeastCuts | None:
        """What to materialize, if no sizes fit and that helps."""
        with suppress(UndecidedError):
            if self._tilings.conflict():
                return least_cuts(self._analysis, *self._tilings.asked)
        return None

    def _way_on(self) -> Markup | None:
        if not (cuts := self._least_cuts):
            return None
        lists = {
            "instructions that clash": cuts.clashing,
            least_cuts_heading(cuts.is_least): cuts.instructions,
        }
        parts = [
            joined(
                tag("h3", heading.capitalize()), [tag("p", tag("code", x.label)) for x in listed]
            )
            for heading, listed in lists.items()
            if listed
        ]
        advice = "With a device as its target, the report cuts the whole program into kernels."
        return joined(parts, None if self._tilings.device else note(advice))

    def _memory(self) -> Markup | None:
        return memory_figure(self._shown) if isinstance(self._shown, DeviceTiling) else None

    def _time(self) -> Markup | None:
        shown = self._shown
        if not (isinstance(shown, DeviceTiling) and shown.fits):
            return None
        return time_figure(shown, shown.tilings.best(_TILINGS_SHOWN))

    def _sizes(self) -> Markup | None:
        if self._tilings.device:
            return neighbours_figure(self._shown) if isinstance(self._shown, DeviceTiling) else None
        if any(clause.condition == NEVER for clause in self._analysis.constraints.clauses):
            return None
        favoured = [tiling.sizes for tiling in self._best]
        chosen = favoured[0] if favoured else (1,) * len(self._analysis.extents)
        if self._verdict is not None:
            chosen, favoured = self._verdict.sizes, self._verdict.nearest + favoured
        return sizes_figure(self._limits, chosen, favoured)

    def _constraints(self) -> Markup:
        of_maps = self._analysis.constraints
        clauses = [*of_maps.essential, *self._limits.constraint.clauses[len(of_maps.clauses) :]]
        notes = [
            note(f"{instruction.label} has no indexing rule, so it reads its operands whole.")
            for instruction in self._analysis.opaque[:_NAMES_SHOWN]
        ]
        if clauses and isinstance(self._tilings.device, Gpu):
            notes.append(note("These make every load a box. A GPU also loads tiles that are none."))
        return joined(
            _clause_table(clauses) if clauses else tag("p", "All sizes are valid."), notes
        )

    def _program(self) -> Markup | None:
        return ProgramViews(self._limits.kernel, self._box_sizes).graph(self._failing_blocks())

    def _failing_blocks(self) -> list[Block]:
        """The blocks of the instruction that the verdict names, or of those that leave no sizes."""
        failing: Sequence[Instruction | None] = ()
        if self._verdict is not None:
            failing = [self._verdict.instruction]
        elif self._least_cuts:
            failing = self._least_cuts.clashing
        return [block for block in self._limits.blocks if block.node.value.instruction in failing]

    def _pictures(self) -> Markup | None:
        if self._verdict is not None and self._verdict.picture:
            return tag("div", Markup(self._verdict.picture.svg()), class_="cells")
        return ProgramViews(self._limits.kernel, self._box_sizes).pictures()

    def _kernel(self) -> Markup | None:
        """The kernel at the sizes that were given, valid or not, or else at the best."""
        if self._shown:
            kernel = self._shown.kernel()
        elif self._verdict is not None:
            kernel = Kernel(self._limits.kernel, self._verdict.sizes)
        else:
            return None
        languages = ["triton", "pallas"]
        if isinstance(self._tilings, DeviceTilings):
            languages = [self._tilings.model.language]
        return joined(
            note(f"In tiles of {point_text(kernel.sizes)}."),
            tag("pre", kernel, class_="code"),
            [
                folded_source(f"{x.title()} source", partial(self._source, kernel, x))
                for x in languages
            ],
        )

    def _source(self, kernel: Kernel, language: str) -> str:
        if language == "pallas":
            self._limits.require_pallas()
        return kernel.source(language)

    def _pallas(self) -> Markup | None:
        if not self._shown or self._box_sizes is None or isinstance(self._tilings.device, Gpu):
            return None
        return tag("pre", self._shown.to_pallas().source)

    def __repr__(self) -> str:
        return f"<Report of {self._title}>"


def _clause_table(clauses: Sequence[Clause]) -> Markup:
    rows = [
        tag(
            "tr",
            tag("td", tag("code", clause)),
            tag("td", clause.origin, " ", tag("code", clause.source, class_="note")),
            tag("td", "; ".join(filter(None, (clause.why, clause.fix)))),
        )
        for clause in clauses[:_CLAUSES_SHOWN]
    ]
    listed = table(["condition", "from", "why"], rows, "clauses")
    return joined(listed, left_out(len(clauses) - len(rows), "clauses"))
