"""`PartitionReport`: a program's kernels as a graph, each linked to its tiling and source."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from symtile.graph import operations as ops
from symtile.partition import Buffer, ControlStep, KernelStep, LibraryStep, Partition, PartitionStep
from symtile.render.captions import estimate_note, source_text
from symtile.render.layered import layered_svg
from symtile.render.listing import (
    ListedStep,
    counts_text,
    equal_steps,
    listed_steps,
    reason_text,
    total_time_text,
    working_bodies,
)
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
from symtile.render.report_device import device_figures, memory_figure
from symtile.render.roofline import RooflinePoint, roofline_svg
from symtile.text import bytes_text, counted, seconds_text

_WIDTH, _HEIGHT = 224, 60
_NAME_CHARACTERS, _CHARACTERS = 20, 30
_STEPS_DRAWN, _STEPS_LISTED, _KERNELS_SHOWN = 120, 200, 100
_COSTLIEST = 8
_INSTRUCTIONS_NAMED = 60


class PartitionReport:
    """Views of a partition. Notebooks show them all, and `html()` is a whole page."""

    def __init__(self, partition: Partition, *, title: str = "") -> None:
        self._partition, self._title = partition, title or partition.name
        self._listed = listed_steps(partition)
        self._entries = {entry.step: entry for entry in reversed(self._listed)}
        self._groups = equal_steps(self._listed)
        kernels = [group for group in self._groups if isinstance(group[0].step, KernelStep)]
        self._kernels = sorted(kernels[:_KERNELS_SHOWN], key=lambda group: group[0].number)
        self._kernels_left_out = len(kernels) - len(self._kernels)
        self._anchors = {group[0].step.name: f"kernel{group[0].number}" for group in self._kernels}
        self._sections: Sections = {
            "graph": ("Graph", self._graphs),
            "time": ("Time", self._time),
            "steps": ("Steps and cuts", self._steps),
            "kernels": ("Kernels", self._kernel_views),
        }

    def html(self) -> str:
        return whole_page(self._title, sectioned(self._header(), self._sections, links=True))

    def _repr_html_(self) -> str:
        return str(sectioned(self._header(), self._sections, links=False))

    def _header(self) -> Markup:
        partition = self._partition
        figures = {
            "estimated time": total_time_text(partition),
            "read and written": bytes_text(partition.bytes_moved),
            "FLOPs": f"{partition.flops:.3g}",
        }
        lead = f"{counts_text(self._listed)} · device {partition.device.name}"
        parts = tag("h1", self._title), tag("p", lead, class_="lead"), cards(figures)
        return tag("header", *parts, note(estimate_note(partition.device)))

    def _link(self, step: PartitionStep, *content: object) -> Markup:
        """`content`, as a link to the step's kernel if that is shown."""
        anchor = self._anchors.get(step.name)
        return tag("a", *content, href=f"#{anchor}") if anchor else joined(*content)

    def _graphs(self) -> Markup | None:
        if not self._listed:
            return tag("p", "The program takes no work.")
        headings = {self._partition: ""}
        for entry in self._listed:
            if isinstance(entry.step, ControlStep):
                for body, _ in working_bodies(entry.step):
                    place = f"step {entry.number}, {entry.step.name} ({entry.how})"
                    headings.setdefault(body, f"{_role(entry.step, body)} of {place}")
        key = (
            "A node is a step with its tile sizes and what it stores, and its bar is its time "
            "beside the slowest. Steps that give outputs have a dark outline. Click a kernel for "
            "its tiling and source. A time with > is a floor, for a step with no kernel."
        )
        return joined(note(key), [self._graph(body, text) for body, text in headings.items()])

    def _graph(self, body: Partition, heading: str) -> Markup | None:
        makers: dict[Buffer, PartitionStep | None] = {}
        edges: dict[PartitionStep, list[PartitionStep]] = {}
        for step in body.steps:
            operands = list(dict.fromkeys(filter(None, map(makers.get, step.inputs))))
            maker = next(iter(operands), None) if step.is_view else step
            makers |= dict.fromkeys(step.outputs, maker)
            if not step.is_view:
                edges[step] = operands
        drawn = dict(reversed(list(edges.items())[:_STEPS_DRAWN]))
        if not drawn:
            return None
        ends = set(map(makers.get, body.outputs))
        names = short_names((step.name for step in drawn), _NAME_CHARACTERS)
        slowest = max(step.seconds for step in drawn) or 1

        def draw(step: PartitionStep) -> Markup:
            node = _step_node(self._entries[step], names[step.name], slowest, step in ends)
            return self._link(step, node)

        drawing = layered_svg(drawn, draw, _WIDTH, _HEIGHT, f"the kernels of {body.name}")
        return joined(
            tag("h3", heading) if heading else None,
            tag("div", drawing, class_="graph"),
            left_out(len(edges) - len(drawn), "steps"),
        )

    def _time(self) -> Markup | None:
        seconds = [sum(entry.total_seconds for entry in group) for group in self._groups]
        if not any(seconds):
            return None
        points = [
            RooflinePoint(step.name, step.tiling, group is self._groups[0])
            for group in self._groups
            if isinstance(step := group[0].step, KernelStep)
        ]
        rows = [
            tag(
                "tr",
                tag("td", self._link(group[0].step, group[0].step.name), _times_text(group)),
                tag("td", seconds_text(time)),
                tag("td", tag("i", style=f"width: {time / seconds[0]:.1%}")),
            )
            for group, time in zip(self._groups[:_COSTLIEST], seconds, strict=False)
        ]
        words = "The costliest steps, each with all its runs. On the roofline, a point is a kernel."
        roofline = roofline_svg(self._partition.device, points)
        costliest = tag("div", tag("table", rows, class_="limits"), note(words))
        return tag("div", roofline and tag("div", roofline), costliest, class_="pair")

    def _steps(self) -> Markup | None:
        rows = []
        for entry in self._listed[:_STEPS_LISTED]:
            step = entry.step
            stores = [] if isinstance(step, ControlStep) else step.outputs
            reasons = {cut.buffer: reason_text(cut) for cut in self._partition.cuts_of(step)}
            stored = [tag("p", tag("code", x), " ", _faint(reasons.get(x))) for x in stores]
            if isinstance(step, LibraryStep) and step.failure:
                stored.append(tag("p", step.failure, class_="excess"))
            name = self._link(step, step.name)
            cells = [
                tag("td", entry.number),
                tag("td", name, style=f"padding-left: {10 + 16 * len(entry.within)}px"),
                tag("td", tag("code", entry.how)),
                tag("td", bytes_text(step.bytes_moved)),
                tag("td", entry.time),
                tag("td", stored),
            ]
            rows.append(tag("tr", cells))
        headings = ["#", "step", "tiles", "bytes", "time", "what it stores, and why"]
        rest = left_out(len(self._listed) - len(rows), "steps")
        return joined(table(headings, rows, "steps"), rest) if rows else None

    def _kernel_views(self) -> Markup:
        views = [
            self._kernel_view(group, step)
            for group in self._kernels
            if isinstance(step := group[0].step, KernelStep)
        ]
        return joined(views, left_out(self._kernels_left_out, "kernels, all quicker than these,"))

    def _kernel_view(self, group: Sequence[ListedStep], step: KernelStep) -> Markup:
        tiling, kernel = step.tiling, step.tiling.kernel()
        language = tiling.tilings.model.language
        numbers = ", ".join(str(entry.number) for entry in group)
        places = dict.fromkeys(filter(None, map(source_text, step.instructions)))
        lead = [f"{'steps' if group[1:] else 'step'} {numbers}", ", ".join(places)]
        computed = step.instructions[:_INSTRUCTIONS_NAMED]
        instructions = tag(
            "details",
            tag("summary", counted(len(step.instructions), "instruction")),
            tag("pre", "\n".join(map(repr, computed)), class_="code"),
            left_out(len(step.instructions) - len(computed), "instructions"),
            class_="source",
        )
        return tag(
            "article",
            tag("h3", step.name),
            note(" · ".join(filter(None, lead))),
            cards(device_figures(tiling)),
            memory_figure(tiling),
            instructions,
            folded_source("Pseudocode", partial(str, kernel)),
            folded_source(f"{language.title()} source", partial(kernel.source, language)),
            id=self._anchors[step.name],
        )

    def __repr__(self) -> str:
        return f"<Report of {self._title}>"


def _role(step: ControlStep, body: Partition) -> str:
    if isinstance(step.instruction.operation, ops.Conditional):
        return f"Branch {step.bodies.index(body)}"
    return "Body" if body is step.bodies[-1] else "Condition"


def _step_node(entry: ListedStep, name: str, slowest: float, is_end: bool) -> Markup:
    step = entry.step
    stored = str(entry.largest_output.type) + (
        f" +{len(step.outputs) - 1}" if step.outputs[1:] else ""
    )
    lines = short_names([entry.how, stored], _CHARACTERS)
    has_failed = isinstance(step, LibraryStep) and bool(step.failure)
    outline = "failing" if has_failed else "end" if is_end else None
    hue = (
        "hue0" if isinstance(step, KernelStep) else "hue1" if isinstance(step, ControlStep) else ""
    )
    length = max((_WIDTH - 16) * step.seconds / slowest, 1.0)
    return tag(
        "g",
        tag("title", "\n".join([entry.main_instruction.label, *map(repr, step.outputs[:8])])),
        tag("rect", width=_WIDTH, height=_HEIGHT, rx=6, class_=outline),
        tag("text", f"{entry.number}. {name}", x=8, y=16, class_="name"),
        tag("text", entry.time, x=_WIDTH - 8, y=16, class_="tick row"),
        tag("text", lines[entry.how], x=8, y=32),
        tag("text", lines[stored], x=8, y=47, class_="faint"),
        tag("path", d=f"M8 54h{length:.0f}", class_="share"),
        class_=f"node {hue or 'hue7'}",
    )


def _times_text(group: Sequence[ListedStep]) -> Markup | None:
    runs = sum(entry.runs.number for entry in group)
    return _faint(f" {counted(runs, 'run')}") if runs != 1 else None


def _faint(text: str | None) -> Markup:
    return tag("span", text, class_="note")
