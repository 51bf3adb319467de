"""Results as the commands show them: as text for people, and as data for `--json`."""

from __future__ import annotations

import sys
import textwrap
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from symtile.errors import LimitError, MismatchError, SymtileError, TilingError, UndecidedError
from symtile.text import columns, counted, labelled, point_text

if TYPE_CHECKING:
    from symtile.analysis.tile_analysis import TileAnalysis
    from symtile.arguments import Shape
    from symtile.graph.graph import Instruction
    from symtile.graph.inline import Value
    from symtile.program import Access, Analysis, Program
    from symtile.render.picture import Picture
    from symtile.tiling import Clause, Constraint, SymbolicTile, Verdict, Witness
    from symtile.tuning import Tiling, Tilings

_MAPS_SHOWN = 40
_NAMES_SHOWN = 6
_SECONDS_BETWEEN_REPORTS = 1.0


class Exit(IntEnum):
    DONE = 0
    INVALID = 1  # or a mismatch
    BAD_INPUT = 2
    UNKNOWN = 3
    INTERNAL_ERROR = 70  # as in sysexits.h
    INTERRUPTED = 130  # as shells report SIGINT
    PIPE_CLOSED = 141  # as shells report SIGPIPE


_EXIT_OF_VERDICT = {"valid": Exit.DONE, "invalid": Exit.INVALID, "unknown": Exit.UNKNOWN}
_EXIT_OF_ERROR = {
    TilingError: Exit.INVALID,
    MismatchError: Exit.INVALID,
    UndecidedError: Exit.UNKNOWN,
}


class Outcome(NamedTuple):
    """A command's result, or a part of it: `text` for people, and `data` for `--json`."""

    text: str
    data: dict[str, Any]
    status: Exit = Exit.DONE


def stacked(*parts: Outcome) -> Outcome:
    """The parts' texts one under another, and all their keys, with the status of the first."""
    text = "\n".join(part.text for part in parts if part.text)
    data = {key: value for part in parts for key, value in part.data.items()}
    return Outcome(text, data, parts[0].status)


def show_error(error: SymtileError) -> Outcome:
    data = {
        "type": type(error).__name__,
        "message": error.message,
        "cause": error.cause,
        "fix": error.fix,
    }
    status = _EXIT_OF_ERROR.get(type(error), Exit.BAD_INPUT)
    return Outcome(f"symtile: {error}", {"error": data}, status)


# Symbolic tiles, constraints and verdicts


def show_tile(tile: SymbolicTile) -> Outcome:
    """A map with the offsets, sizes and strides of its first tile."""
    simplified = tile.map.simplify()
    rows = {
        "map": tile.map,
        "simplified": "" if simplified == tile.map else simplified,
        "tile sizes": ", ".join(f"{t} in {t.bounds}" for t in tile.constraints.sizes),
        **{name: point_text(texts) for name, texts in _formulas(tile).items()},
        "closed form": "" if tile.closed_form else "no; some sizes are decided one at a time",
    }
    return Outcome("\n".join(labelled(rows)), _tile_data(tile))


def _formulas(tile: SymbolicTile) -> dict[str, list[str]]:
    maps = {"offsets": tile.offset_map, "sizes": tile.size_map, "strides": tile.stride_map}
    return {name: list(map(str, m.results)) for name, m in maps.items()}


def _tile_data(tile: SymbolicTile) -> dict[str, Any]:
    return {
        "map": str(tile.map),
        "out_shape": tile.out_shape,
        **_formulas(tile),
        "closed_form": tile.closed_form,
    }


def show_middle_tile(tile: SymbolicTile, sizes: Shape) -> tuple[Outcome, Picture]:
    """The box that each tile of a map reads under valid sizes, and a picture of the middle one."""
    grid, offsets = tile.grid(sizes), tile.grid_map(sizes)
    index, runtime = [count // 2 for count in grid], [v.lower for v in tile.map.runtime]
    box, picture = tile.at(sizes, index, runtime), tile.picture(sizes, index, runtime)
    rows = {
        "grid": point_text(grid),
        "box sizes": point_text(box.sizes),
        "box strides": point_text(box.strides),
        "box offsets": offsets,
        "shown": f"tile {point_text(index)}, whose box is {box}",
    }
    box_data = {"sizes": box.sizes, "strides": box.strides, "offsets": str(offsets)}
    text = "\n".join([*labelled(rows), "", str(picture)])
    return Outcome(text, {"grid": grid, "box": box_data}), picture


def show_constraint(constraint: Constraint) -> Outcome:
    """The clauses, each with its cause; or, if no sizes meet them all, those that conflict."""
    clauses, conflict, satisfiable = constraint.essential, [], None
    with suppress(UndecidedError):
        satisfiable, conflict = constraint.is_satisfiable, constraint.conflict()
    if conflict:
        lines = ["no sizes are valid, because of:"]
    else:
        lines = ["constraints:" if clauses else "constraints: none; all sizes are valid"]
    for clause in conflict or clauses:
        place = ", ".join(filter(None, (clause.origin, clause.source)))
        lines += [f"  {clause}", f"    from {place}: {clause.why}"]
    if satisfiable is None:
        lines.append("it is unknown whether any sizes are valid")
    data = {
        "constraints": list(map(_clause_data, clauses)),
        "satisfiable": satisfiable,
        "conflict": list(map(_clause_data, conflict)),
    }
    return Outcome("\n".join(lines), data)


def _clause_data(clause: Clause) -> dict[str, str]:
    return {
        "condition": str(clause),
        "why": clause.why,
        "source": clause.source,
        "origin": clause.origin,
    }


def show_verdict(verdict: Verdict) -> Outcome:
    """A verdict in full, with the picture of its witness."""
    cover = verdict.cover
    data = {
        "status": verdict.status,
        "sizes": verdict.sizes,
        "reason": verdict.reason,
        "clause": _clause_data(verdict.clause) if verdict.clause else None,
        "witness": _witness_data(verdict.witness) if verdict.witness else None,
        "cover": {**cover.box._asdict(), "elements_read": cover.elements_read} if cover else None,
        "nearest": verdict.nearest,
        "fix": verdict.fix,
    }
    text = f"{verdict}\n\n{verdict.picture}" if verdict.picture else str(verdict)
    return Outcome(text, data, _EXIT_OF_VERDICT[verdict.status])


def _witness_data(witness: Witness) -> dict[str, Any]:
    return {
        "test": witness.test,
        "tile": witness.index,
        "reads": [read._asdict() for read in witness.reads],
        "element": witness.element,
        "text": str(witness),
    }


# Programs


def show_failing_instruction(instruction: Instruction | None) -> Outcome:
    """It has no text, as the verdict's own names the instruction."""
    return Outcome("", {"instruction": _instruction_data(instruction) if instruction else None})


def _instruction_data(instruction: Instruction) -> dict[str, Any]:
    return {
        "name": instruction.name,
        "opcode": instruction.opcode,
        "line": instruction.line or None,
        "source": str(instruction.source) if instruction.source else None,
    }


def show_fusions(fusions: Mapping[str, Program]) -> Outcome:
    """One line for each output of each fusion."""
    rows, data = [], []
    for name, fusion in fusions.items():
        for number, output in enumerate(fusion.outputs):
            status, detail = _fusion_status(fusion, number)
            label = name if len(fusion.outputs) == 1 else f"{name} (output {number})"
            rows.append((label, str(output), f"{status}: {detail}" if detail else status))
            data.append({"name": name, "output": number, "status": status, "detail": detail})
    heading = f"{counted(len(fusions), 'fusion')}; pick one with --fusion NAME"
    return Outcome("\n  ".join([heading, *columns(rows)]) if rows else "", {"fusions": data})


def _fusion_status(fusion: Program, output: int) -> tuple[str, str]:
    try:
        analysis = fusion.analyze(output)
        conflict = analysis.constraints.conflict()
    except (LimitError, UndecidedError) as error:
        return "unknown", error.message
    notes = [f"{instruction.label} reads its operands whole" for instruction in analysis.opaque]
    if conflict:
        origins = " or ".join(dict.fromkeys(clause.origin for clause in conflict))
        return "no valid sizes", "; ".join([f"materialize {origins}", *notes])
    if analysis.constraints.essential:
        return "constrained", "; ".join([textwrap.shorten(str(analysis.constraints), 160), *notes])
    return "all sizes valid", "; ".join(notes)


def show_analysis(analysis: Analysis, constraint: Constraint) -> Outcome:
    """Each distinct map with the values that it reads, and then the constraint."""
    readers: dict[Access, list[Value]] = {}
    for node in analysis.nodes:
        readers.setdefault(node.access, []).append(node.value)
    axes, notes = [], _axis_notes(analysis)
    for axis, (extent, note) in enumerate(zip(analysis.extents, notes, strict=True)):
        bounds = f"t{axis} in [1, {max(extent, 1)}]"
        axes.append(f"{bounds} ({note})" if note else bounds)
    heading = ", ".join(f"{output} {output.type}" for output in analysis.outputs)
    parts = ["\n".join([heading, *labelled({"tile sizes": ", ".join(axes)})])]
    maps = [_show_access(access, values, analysis.inputs) for access, values in readers.items()]
    parts += [shown.text for shown in maps[:_MAPS_SHOWN]]
    if len(maps) > _MAPS_SHOWN:
        parts.append(f"{len(maps) - _MAPS_SHOWN} more maps: see them with --json")
    shown = show_constraint(constraint)
    parts.append("\n".join([*_opaque_lines(analysis), shown.text]))
    data = {
        "shape": analysis.shape,
        **analysis_data(analysis),
        "tiles": [shown.data for shown in maps],
        "opaque": list(map(_instruction_data, analysis.opaque)),
    }
    return Outcome("\n\n".join(part.rstrip() for part in parts), data | shown.data)


def analysis_data(analysis: TileAnalysis) -> dict[str, Any]:
    """What is computed, and what each tile size cuts."""
    return {
        "computes": [output.name for output in analysis.outputs],
        "extents": analysis.extents,
        "reductions": [axis.instruction.name for axis in analysis.reductions],
        "loops": [[x.name for x in axis.instructions] for axis in analysis.reductions],
    }


def _axis_notes(analysis: Analysis) -> list[str]:
    """For each tile size, the einsum's label or the reduction that it cuts, if any."""
    from symtile.graph.operations import Contraction

    match analysis.output.operation:
        case Contraction(maps) if maps[0].names and len(analysis.outputs) == 1:
            return list(maps[0].names[: len(analysis.extents)])
    reduced = [
        f"reduced by {', '.join(f'%{x.name}' for x in axis.instructions)}"
        for axis in analysis.reductions
    ]
    return [""] * len(analysis.shape) + reduced


def _show_access(access: Access, values: list[Value], inputs: Sequence[Value]) -> Outcome:
    parameters = [value for value in values if value in inputs]
    others = [value for value in values if value not in inputs]
    names = [f"{value} (parameter {inputs.index(value)})" for value in parameters]
    names += map(repr, others[:_NAMES_SHOWN])
    more = f" and {len(others) - _NAMES_SHOWN} more" if len(others) > _NAMES_SHOWN else ""
    data = _tile_data(access.tile)
    sources = {
        str(variable): f"{source.value}[{', '.join(map(str, source.access.map.results))}]"
        for variable, source in zip(access.map.runtime, access.sources, strict=True)
    }
    rows = {
        "map": access.map,
        "runtime": ", ".join(f"{name} = {text}, clamped" for name, text in sources.items()),
    }
    if access.map.results:
        rows |= {name: point_text(data[name]) for name in ("offsets", "sizes", "strides")}
    data |= {
        "values": [value.name for value in values],
        "parameters": list(map(inputs.index, parameters)),
        "runtime": sources,
    }
    return Outcome("\n".join([", ".join(names) + more, *labelled(rows, indent=2)]), data)


def show_reads(analysis: Analysis, sizes: Shape) -> Outcome:
    """What each tile reads of each parameter, under valid sizes."""
    rows, reads = [], []
    for number, nodes in enumerate(analysis.input_nodes):
        for node in nodes:
            box = node.tile.at(sizes, [0] * len(sizes), [v.lower for v in node.map.runtime])
            offsets = node.tile.grid_map(sizes)
            rows.append(
                (
                    f"{node.value} {node.value.type}",
                    f"sizes {point_text(box.sizes)}",
                    f"strides {point_text(box.strides)}",
                    f"offsets {point_text(offsets.results)}",
                )
            )
            box_data = {"sizes": box.sizes, "strides": box.strides, "offsets": str(offsets)}
            reads.append({"parameter": number, "name": node.value.name, **box_data})
    grid = analysis.grid(sizes)
    index = point_text(f"d{axis}" for axis in range(len(grid)))
    lines = [f"tile {index} of the grid {point_text(grid)} reads:"]
    lines += [f"  {line}" for line in columns(rows) or ["nothing"]]
    data = {"grid": grid, "reads": reads, "opaque": list(map(_instruction_data, analysis.opaque))}
    return Outcome("\n".join(lines + _opaque_lines(analysis)), data)


def _opaque_lines(analysis: Analysis) -> list[str]:
    return [
        f"{x.label} has no indexing rule, so it reads its operands whole" for x in analysis.opaque
    ]


# Tilings for a target


def show_ranking(tilings: Tilings, best: Sequence[Tiling]) -> Outcome:
    """A table of the `best` tilings; or, if there are none, the clauses that conflict."""
    from symtile.tiling import timed

    conflict, limits = tilings.conflict(), tilings.limits
    data = {
        "target": limits.target_name,
        "targets": [target.name for target in limits.targets],
        "memory": limits.memory,
        **analysis_data(tilings.analysis),
        "tilings": list(map(_tiling_data, timed(best))),
        "conflict": list(map(_clause_data, conflict)),
    }
    outputs = ", ".join(f"{x} = {x.type}" for x in tilings.analysis.outputs)
    lines = ["; ".join([outputs, *limits.notes])]
    if not best:
        lines.append("no tiling fits, because of:")
        for clause in conflict:
            lines += [f"  {clause}", f"    from {clause.origin}: {clause.why}"]
            lines += labelled({"fix": clause.fix}, width=4, indent=4)
        return Outcome("\n".join(lines), data, Exit.INVALID)
    summaries = [tiling.summary() for tiling in timed(best)]
    headings = list(summaries[0])
    figures = [n for n, name in enumerate(headings) if name not in ("sizes", "grid", "largest")]
    lines += columns([headings, *(list(row.values()) for row in summaries)], right=figures)
    return Outcome("\n".join(lines), data)


def show_tiling(tiling: Tiling) -> Outcome:
    return Outcome(str(tiling), {"tiling": _tiling_data(tiling)})


def _tiling_data(tiling: Tiling) -> dict[str, Any]:
    figures = ("peak_bytes", "bytes_read", "minimum_bytes", "padding", "run_bytes", "cost")
    return {
        "sizes": tiling.sizes,
        "grid": tiling.grid,
        "largest": tiling.largest.name,
        **{name: getattr(tiling, name) for name in figures},
    }


def show_pallas(tiling: Tiling) -> Outcome:
    """The source of the Pallas specs, after a blank line."""
    source = tiling.to_pallas().source
    return Outcome(f"\n{source.rstrip()}", {"pallas": source})


class ProgressLine:
    """Tells stderr how far a long run is: on one line of a terminal, or else line by line."""

    def __enter__(self) -> ProgressLine:
        self._latest = time.monotonic()
        self._needs_newline = False
        return self

    def __call__(self, done: int, total: int) -> None:
        if sys.stderr and time.monotonic() - self._latest >= _SECONDS_BETWEEN_REPORTS:
            self._latest, self._needs_newline = time.monotonic(), sys.stderr.isatty()
            line = f"{done:,} of {total:,} tiles ({done / total:.0%})"
            with suppress(OSError):  # the result may still have somewhere to go
                print(line, end="\r" if self._needs_newline else "\n", file=sys.stderr, flush=True)

    def __exit__(self, *error: object) -> None:
        if self._needs_newline:
            print(file=sys.stderr)
