"""Shows the analysis of a program's output: its maps, and what its tiles read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from symtile.cli.outcome import Outcome
from symtile.cli.views.tiles import show_constraint, tile_data
from symtile.text import columns, labelled, point_text

if TYPE_CHECKING:
    from symtile.analysis.tile_analysis import TileAnalysis
    from symtile.arguments import Shape
    from symtile.graph.graph import Instruction
    from symtile.graph.inline import Value
    from symtile.program import Access, Analysis
    from symtile.tiling import Constraint

_NAMES_SHOWN = 6


def show_failing_instruction(instruction: Instruction | None) -> Outcome:
    """It has no text, as the verdict's own names the instruction."""
    return Outcome("", {"instruction": instruction_data(instruction) if instruction else None})


def instruction_data(instruction: Instruction) -> dict[str, Any]:
    return {
        "name": instruction.name,
        "opcode": instruction.opcode,
        "line": instruction.line or None,
        "source": str(instruction.source) if instruction.source else None,
    }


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
    parts += [shown.text for shown in maps]
    shown = show_constraint(constraint)
    parts.append("\n".join([*_opaque_lines(analysis), shown.text]))
    data = {
        "shape": analysis.shape,
        **analysis_data(analysis),
        "tiles": [shown.data for shown in maps],
        "opaque": list(map(instruction_data, analysis.opaque)),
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
    data = tile_data(access.tile)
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


def show_reads(analysis: TileAnalysis, sizes: Shape) -> Outcome:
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
    data = {"grid": grid, "reads": reads, "opaque": list(map(instruction_data, analysis.opaque))}
    return Outcome("\n".join(lines + _opaque_lines(analysis)), data)


def _opaque_lines(analysis: TileAnalysis) -> list[str]:
    return [
        f"{x.label} has no indexing rule, so it reads its operands whole" for x in analysis.opaque
    ]
