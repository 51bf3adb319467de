"""`Report`: a program's tilings, constraints, graph and tiles, as HTML that needs no network."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import resources

from symtile.affine import IndexingMap
from symtile.affine.printing import format_domain, format_signature
from symtile.arguments import Ints, Shape
from symtile.errors import LimitError, UndecidedError, UnsupportedError
from symtile.kernel.blocks import Block
from symtile.kernel.kernel import Kernel
from symtile.program import Access
from symtile.render.figures import boxes_figure, drawn_edges, graph_svg, map_class
from symtile.render.markup import Markup, joined, table, tag
from symtile.render.picture import draw_middle_tile
from symtile.render.report_sizes import sizes_figure
from symtile.text import point_text
from symtile.tiling import Clause, time_limit
from symtile.tuning import Tiling, Tilings
from symtile.tuning.traffic import LINE_BYTES, TILE_BYTES

_TILINGS_SHOWN = 10
_CLAUSES_SHOWN = 100
_MAPS_SHOWN = 300
_NAMES_SHOWN = 6
_PICTURES_SHOWN = 8
_FEW_ELEMENTS = 256

# Whatever gets into the page, it can run no script and fetch nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_REFUSALS = (UndecidedError, UnsupportedError, LimitError)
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

    def __init__(self, tilings: Tilings, sizes: Ints | None = None, *, title: str = "") -> None:
        self._tilings = tilings
        self._analysis, self._limits = tilings.analysis, tilings.limits
        self._title = title or ", ".join(map(repr, self._analysis.outputs))
        self._verdict = None if sizes is None else self._limits.check(sizes)
        self._sections: dict[str, tuple[str, Callable[[], Markup | None]]] = {
            "tilings": ("Ranked tilings", self._ranking),
            "sizes": ("Valid sizes", self._valid_sizes),
            "constraints": ("Constraints", self._constraints),
            "program": ("Program", self._program),
            "kernel": ("Kernel", self._kernel),
            "tiles": ("Tiles", self._pictures),
            "pallas": ("Pallas specs", self._pallas),
        }

    def html(self) -> str:
        """The whole page."""
        head = [
            Markup('<meta charset="utf-8">'),
            Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
            Markup(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
            tag("title", f"{self._title} - symtile"),
        ]
        body = tag("body", self._fragment(self._sections, links=True))
        return f"<!DOCTYPE html>\n{tag('html', tag('head', head), body, lang='en')}\n"

    def fragment(self, *sections: str) -> str:
        """The heading and some sections, to go within another page."""
        return str(self._fragment(sections, links=False))

    def _repr_html_(self) -> str:
        return self.fragment(*self._sections)

    @time_limit()
    def _fragment(self, names: Iterable[str], *, links: bool) -> Markup:
        header = self._header()  # first, as the ranking may use up the time
        parts, anchors = [], []
        for name in names:
            heading, build = self._sections[name]
            try:
                content = build()
            except _REFUSALS as error:
                content = tag("pre", error)
            if content:
                parts.append(
                    tag("section", tag("h2", heading), content, id=name if links else None)
                )
                anchors.append(tag("a", heading, href=f"#{name}"))
        style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
        menu = tag("nav", anchors) if links else None
        return tag("div", tag("style", Markup(style)), header, menu, parts, class_="symtile")

    @cached_property
    def _best(self) -> list[Tiling]:
        try:
            return self._tilings.best(_TILINGS_SHOWN)
        except UndecidedError:  # the ranking's own section says why
            return []

    @cached_property
    def _shown(self) -> Tiling | None:
        """The tiling that the views are drawn for, if it is valid for the maps."""
        if self._verdict is None:
            return self._best[0] if self._best else None
        sizes = self._verdict.sizes
        return self._tilings.at(sizes) if self._analysis.check(sizes) else None

    def _header(self) -> Markup:
        verdict = self._verdict
        facts = [*(f"{x} = {x.type}" for x in self._analysis.outputs), *self._limits.notes]
        parts = [tag("h1", self._title), tag("p", " · ".join(facts), class_="lead")]
        if verdict is not None and not verdict:
            summary, *details = str(verdict).splitlines()
            lines = [tag("p", line) for line in details]
            parts.append(tag("div", tag("p", tag("b", summary)), lines, class_="alert"))
        if self._shown:
            figures = self._shown.summary()
            cards = [tag("div", tag("b", figures[key]), text) for key, text in _FIGURES.items()]
            parts.append(tag("div", cards, class_="figures"))
        return tag("header", parts)

    def _ranking(self) -> Markup:
        if conflict := self._tilings.conflict():
            heading = tag("p", tag("b", "No tiling fits. "), "These cannot all hold:")
            return joined(tag("div", heading, class_="alert"), _clause_table(conflict))
        best, rows = self._tilings.best(_TILINGS_SHOWN), []
        for rank, tiling in enumerate(best, 1):
            is_shown = self._shown is not None and tiling.sizes == self._shown.sizes
            cells = [tag("td", text) for text in (rank, *tiling.summary().values())]
            rows.append(tag("tr", cells, class_="chosen" if is_shown else None))
        note = (
            f"The cost is the bytes of all boxes loaded and stored, where a run of under "
            f"{LINE_BYTES} bytes counts as {LINE_BYTES}, plus {TILE_BYTES:,} for each tile. "
            "It is a model, not a measurement."
        )
        return joined(table(["#", *best[0].summary()], rows, "ranked"), _note(note))

    def _valid_sizes(self) -> Markup:
        favoured = [tiling.sizes for tiling in self._best]
        chosen = favoured[0] if favoured else (1,) * len(self._analysis.extents)
        if self._verdict is not None:
            chosen, favoured = self._verdict.sizes, self._verdict.nearest + favoured
        return sizes_figure(self._limits, chosen, favoured)

    def _constraints(self) -> Markup:
        of_maps = self._analysis.constraints
        clauses = [*of_maps.essential, *self._limits.constraint.clauses[len(of_maps.clauses) :]]
        notes = [
            _note(f"{instruction.label} has no indexing rule, so it reads its operands whole.")
            for instruction in self._analysis.opaque[:_NAMES_SHOWN]
        ]
        return joined(
            _clause_table(clauses) if clauses else tag("p", "All sizes are valid."), notes
        )

    def _program(self) -> Markup | None:
        readers: dict[Access, list[Block]] = {}
        for block in self._limits.blocks:
            readers.setdefault(block.node.access, []).append(block)
        if not readers:
            return None
        numbers = {access: number for number, access in enumerate(readers)}
        failing = self._failing_blocks()
        edges, note = drawn_edges(self._limits.blocks, failing)
        graph = None
        if edges:
            drawing = graph_svg(
                edges, lambda b: (self._tile_text(b), numbers[b.node.access]), failing
            )
            graph = tag("div", drawing, class_="graph")
            key = "A node is a value and its tile. Nodes of one colour and label share a map."
            marks = "A red outline and a ! mark where the sizes fail." if failing else ""
            note = " ".join(filter(None, (key, marks, note)))
        rows = [
            self._map_row(n, blocks) for n, blocks in enumerate([*readers.values()][:_MAPS_SHOWN])
        ]
        maps = table(["", "values", "map from the output", "first tile"], rows, "maps")
        usual = _note("Offsets that are all 0, and strides that are all 1, are not listed.")
        return joined(graph, _note(note), maps, usual, _left_out(len(readers) - len(rows), "maps"))

    def _failing_blocks(self) -> list[Block]:
        """The blocks of the instruction that the verdict names, or of those that leave no sizes."""
        blocks = self._limits.blocks
        if self._verdict is not None:
            return [b for b in blocks if b.node.value.instruction is self._verdict.instruction]
        with suppress(UndecidedError):
            origins = tuple(clause.origin for clause in self._tilings.conflict())
            labels = {block: block.node.value.instruction.label for block in blocks if origins}
            return [b for b, label in labels.items() if any(x.endswith(label) for x in origins)]
        return []

    def _tile_text(self, block: Block) -> str:
        """The tile's type at the sizes shown, or else its formula."""
        sizes: Sequence[object] = block.sizes
        if self._shown:
            values = self._analysis.constraints.bind(self._shown.sizes)
            sizes = [size.evaluate(values) for size in block.sizes]
        return f"{block.node.value.type.element}[{','.join(map(str, sizes))}]"

    def _map_row(self, number: int, blocks: Sequence[Block]) -> Markup:
        ordered = sorted(blocks, key=lambda block: not block.is_input)
        names = [
            tag("code", f"{value} ", tag("span", value.type, class_="note"))
            for value in (block.node.value for block in ordered)
        ]
        if rest := names[_NAMES_SHOWN:]:
            names[_NAMES_SHOWN:] = [tag("details", tag("summary", f"{len(rest):,} more"), rest)]
        node = blocks[0].node
        formulas = {
            "sizes": (node.tile.size_map.results, None),
            "offsets": (node.tile.offset_map.results, 0),
            "strides": (node.tile.stride_map.results, 1),
        }
        lines = [
            tag("code", tag("span", f"{name} ", class_="note"), point_text(exprs))
            for name, (exprs, usual) in formulas.items()
            if any(e != usual for e in exprs)
        ]
        return tag(
            "tr",
            tag("td", tag("span", f"M{number}", class_=f"chip {map_class(number)}")),
            tag("td", names),
            tag("td", _map_lines(node.map)),
            tag("td", lines),
        )

    def _pictures(self) -> Markup | None:
        if self._verdict is not None and self._verdict.picture:
            return tag("div", Markup(self._verdict.picture.svg()), class_="cells")
        blocks = self._limits.blocks
        if not self._shown or not blocks:
            return None
        inputs = [block for block in blocks if block.is_input and block.shape]
        inputs.sort(key=lambda block: block.node.value.order)
        sizes, index = self._shown.sizes, tuple(count // 2 for count in self._shown.grid)
        outputs = [block for block in blocks if block.is_output]
        drawn = dict.fromkeys([*outputs[:_PICTURES_SHOWN], *inputs[:_PICTURES_SHOWN]])
        return joined(
            _note(f"Tile {point_text(index)} of the grid, on the last two axes of each array."),
            boxes_figure(list(drawn), sizes, index),
            [self._elements(block, sizes) for block in inputs[:_PICTURES_SHOWN]],
            _left_out(len(inputs) - _PICTURES_SHOWN, "inputs' tiles"),
        )

    def _elements(self, block: Block, sizes: Shape) -> Markup:
        """A tile in the middle of those that read the block, element by element."""
        picture = draw_middle_tile(block.node.tile, sizes)
        summary = f"{block.node.value} element by element, in tiles of {self._tile_text(block)}"
        is_open = "open" if math.prod(sizes) <= _FEW_ELEMENTS else None
        drawing = Markup(picture.svg())
        return tag("details", tag("summary", summary), drawing, class_="cells", open=is_open)

    def _kernel(self) -> Markup | None:
        """The kernel at the sizes that were given, valid or not, or else at the best."""
        chosen = self._shown if self._verdict is None else self._verdict
        if chosen is None:
            return None
        kernel = Kernel(self._limits.kernel, chosen.sizes)
        return joined(
            _note(f"In tiles of {point_text(kernel.sizes)}."),
            tag("pre", kernel, class_="code"),
            [self._source(kernel, language) for language in ("triton", "pallas")],
        )

    def _source(self, kernel: Kernel, language: str) -> Markup:
        heading = f"{language.title()} source"
        try:
            if language == "pallas":
                self._limits.require_pallas()
            content = tag("pre", kernel.source(language), class_="code")
        except _REFUSALS as error:
            heading, content = f"{heading}: none", tag("pre", error)
        return tag("details", tag("summary", heading), content, class_="source")

    def _pallas(self) -> Markup | None:
        return tag("pre", self._shown.to_pallas().source) if self._shown else None

    def __repr__(self) -> str:
        return f"<Report of {self._title}>"


def _map_lines(m: IndexingMap) -> Markup:
    """The map, and under it, fainter, its domain."""
    names = m.variable_names
    return joined(
        tag("code", format_signature(m.variables, m.results, names)),
        tag("code", format_domain(m.domain, names), class_="note"),
    )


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
    return joined(listed, _left_out(len(clauses) - len(rows), "clauses"))


def _note(text: str) -> Markup:
    return tag("p", text, class_="note")


def _left_out(count: int, things: str) -> Markup | None:
    return _note(f"{count:,} more {things} are not shown.") if count > 0 else None
