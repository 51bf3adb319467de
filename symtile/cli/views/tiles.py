"""Shows symbolic tiles, constraints and verdicts."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from symtile.cli.outcome import Exit, Outcome
from symtile.errors import UndecidedError
from symtile.text import labelled, point_text

if TYPE_CHECKING:
    from symtile.arguments import Shape
    from symtile.render.picture import Picture
    from symtile.tiling import Clause, Constraint, SymbolicTile, Verdict, Witness

_EXIT_OF_VERDICT = {"valid": Exit.DONE, "invalid": Exit.INVALID, "unknown": Exit.UNKNOWN}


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
    return Outcome("\n".join(labelled(rows)), tile_data(tile))


def _formulas(tile: SymbolicTile) -> dict[str, list[str]]:
    maps = {"offsets": tile.offset_map, "sizes": tile.size_map, "strides": tile.stride_map}
    return {name: list(map(str, m.results)) for name, m in maps.items()}


def tile_data(tile: SymbolicTile) -> dict[str, Any]:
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
        "constraints": list(map(clause_data, clauses)),
        "satisfiable": satisfiable,
        "conflict": list(map(clause_data, conflict)),
    }
    return Outcome("\n".join(lines), data)


def clause_data(clause: Clause) -> dict[str, str]:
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
        "clause": clause_data(verdict.clause) if verdict.clause else None,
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
