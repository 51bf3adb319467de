"""A program's analysis as the commands show it."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from symtile.arguments import Shape
from symtile.cli.outcome import Outcome
from symtile.cli.views import show_constraint, table, tile_data
from symtile.errors import LimitError, UndecidedError
from symtile.graph.graph import Instruction
from symtile.graph.inline import Value
from symtile.graph.operations import Contraction
from symtile.program import Access, Analysis, Program
from symtile.text import point_text
from symtile.tiling import Constraint

_MAPS_SHOWN = 40
_NAMES_SHOWN = 6


def instruction_data(instruction: Instruction) -> dict[str, Any]:
    return {
        "name": instruction.name,
        "opcode": instruction.opcode,
        "line": instruction.line or None,
        "source": instruction.source and str(instruction.source),
    }


def show_fusions(fusions: Mapping[str, Program]) -> Outcome:
    """One line for each output of each fusion."""
    rows, data = [], []
    for name, fusion in fusions.items():
        for number, output in enumerate(fusion.outputs):
            status, detail = _status(fusion, number)
            label = name if len(fusion.outputs) == 1 else f"{name} (output {number})"
            rows.append((label, str(output), f"{status}: {detail}" if detail else status))
            data.append({"name": name, "output": number, "status": status, "detail": detail})
    heading = f"{len(fusions)} fusion{'s' * (len(fusions) != 1)}; pick one with --fusion NAME"
    return Outcome(f"{heading}\n{_columns(rows)}" if rows else "", {"fusions": data})


def _status(fusion: Program, output: int) -> tuple[str, str]:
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
    axes = [f"t{axis} in [1, {max(extent, 1)}]" for axis, extent in enumerate(analysis.extents)]
    axes = [
        f"{text} ({note})" if note else text
        for text, note in zip(axes, _axis_notes(analysis), strict=True)
    ]
    parts = [f"{analysis.output} {analysis.output.type}\n{table({'tile sizes': ', '.join(axes)})}"]
    maps = [_show_access(access, values, analysis.inputs) for access, values in readers.items()]
    parts += [shown.text for shown in maps[:_MAPS_SHOWN]]
    if len(maps) > _MAPS_SHOWN:
        parts.append(f"{len(maps) - _MAPS_SHOWN} more maps: see them with --json")
    shown = show_constraint(constraint)
    parts.append("\n".join([*_opaque_lines(analysis), shown.text]))
    data = {
        "shape": analysis.shape,
        "extents": analysis.extents,
        "reductions": [reduction.instruction.name for reduction in analysis.reductions],
        "tiles": [shown.data for shown in maps],
        "opaque": list(map(instruction_data, analysis.opaque)),
    }
    return Outcome("\n\n".join(part.rstrip() for part in parts), data | shown.data)


def _axis_notes(analysis: Analysis) -> list[str]:
    """For each tile size, the einsum's label or the reduction that it cuts, if any."""
    match analysis.output.operation:
        case Contraction(maps) if maps[0].names:
            return list(maps[0].names[: len(analysis.extents)])
    reduced = [f"reduced by %{axis.instruction.name}" for axis in analysis.reductions]
    return [""] * len(analysis.shape) + reduced


def _show_access(access: Access, values: list[Value], inputs: Sequence[Value]) -> Outcome:
    parameters = [value for value in values if value in inputs]
    others = [value for value in values if value not in inputs]
    names = [f"{value} (parameter {inputs.index(value)})" for value in parameters]
    names += map(repr, others[:_NAMES_SHOWN])
    more = f" and {len(others) - _NAMES_SHOWN} more" if len(others) > _NAMES_SHOWN else ""
    data = tile_data(access.tile)
    sources = {
        str(variable): f"{source.value}[{', '.join(map(str, source.access.map.results))}]"
        for variable, source in zip(access.map.runtime, access.sources, strict=True)
    }
    rows = {
        "map": access.map,
        "runtime": ", ".join(f"{name} = {text}, clamped" for name, text in sources.items()),
        **{
            name: data[name] and f"({', '.join(data[name])})"
            for name in ("offsets", "sizes", "strides")
        },
    }
    data |= {
        "values": [value.name for value in values],
        "parameters": list(map(inputs.index, parameters)),
        "runtime": sources,
    }
    return Outcome(f"{', '.join(names)}{more}\n{textwrap.indent(table(rows), '  ')}", data)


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
                    f"offsets ({', '.join(map(str, offsets.results))})",
                )
            )
            box_data = {"sizes": box.sizes, "strides": box.strides, "offsets": str(offsets)}
            reads.append({"parameter": number, "name": node.value.name, **box_data})
    grid = analysis.grid(sizes)
    index = ", ".join(f"d{axis}" for axis in range(len(grid)))
    lines = [f"tile ({index}) of the grid {point_text(grid)} reads:", _columns(rows) or "  nothing"]
    data = {"grid": grid, "reads": reads, "opaque": list(map(instruction_data, analysis.opaque))}
    return Outcome("\n".join(lines + _opaque_lines(analysis)), data)


def _opaque_lines(analysis: Analysis) -> list[str]:
    return [
        f"{x.label} has no indexing rule, so it reads its operands whole" for x in analysis.opaque
    ]


def _columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(f"  {line}" for line in lines)
