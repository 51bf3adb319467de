"""Symbolic tiles and verdicts as the commands show them, for any kind of input."""

from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from symtile.arguments import Shape
from symtile.cli.files import write_file
from symtile.cli.outcome import Exit, Outcome
from symtile.errors import UndecidedError
from symtile.render.picture import Picture
from symtile.tiling import Clause, Constraint, SymbolicTile, Verdict, Witness, require

if TYPE_CHECKING:
    from symtile.program import Analysis

_EXIT = {"valid": Exit.DONE, "invalid": Exit.INVALID, "unknown": Exit.UNKNOWN}


def table(rows: Mapping[str, object]) -> str:
    """Labelled lines, without the empty ones."""
    return "\n".join(f"{tag + ':':12} {value}" for tag, value in rows.items() if value)


def with_requirements(constraint: Constraint, options: Namespace) -> Constraint:
    """`constraint`, and each `--require`."""
    for rule in options.require:
        constraint &= require.parse(rule, rank=len(constraint.extents))
    return constraint


def tile_data(tile: SymbolicTile) -> dict[str, Any]:
    maps = {"offsets": tile.offset_map, "sizes": tile.size_map, "strides": tile.stride_map}
    return {
        "map": str(tile.map),
        "out_shape": tile.out_shape,
        **{name: list(map(str, m.results)) for name, m in maps.items()},
        "closed_form": tile.closed_form,
    }


def clause_data(clause: Clause) -> dict[str, str]:
    return {
        "condition": str(clause),
        "why": clause.why,
        "source": clause.source,
        "origin": clause.origin,
    }


def show_constraint(constraint: Constraint) -> Outcome:
    """The clauses, each with its cause; and, if nothing meets them, those that clash."""
    clauses, conflict, satisfiable = constraint.essential, [], None
    with suppress(UndecidedError):
        satisfiable, conflict = constraint.is_satisfiable, constraint.conflict()
    lines = ["constraints:" if clauses else "constraints: none; all sizes are valid"]
    for clause in conflict or clauses:
        place = ", ".join(filter(None, (clause.origin, clause.source)))
        lines += [f"  {clause}", f"    from {place}: {clause.why}"]
    if satisfiable is None:
        lines.append("it is unknown whether any sizes are valid")
    elif conflict:
        lines[0] = "no sizes are valid, because of:"
    data = {
        "constraints": list(map(clause_data, clauses)),
        "satisfiable": satisfiable,
        "conflict": list(map(clause_data, conflict)),
    }
    return Outcome("\n".join(lines), data)


def show_verdict(
    verdict: Verdict,
    options: Namespace,
    picture: Picture | None = None,
    *,
    analysis: "Analysis | None" = None,
) -> Outcome:
    """A verdict in full, with `picture` or else that of its witness.

    `--svg` gets that picture, or else one of what a tile of `analysis` reads.
    """
    picture = picture or verdict.picture
    cover = verdict.cover
    data = {
        "status": verdict.status,
        "sizes": verdict.sizes,
        "reason": verdict.reason,
        "clause": verdict.clause and clause_data(verdict.clause),
        "witness": verdict.witness and _witness_data(verdict.witness),
        "cover": cover and {**cover.box._asdict(), "elements_read": cover.elements_read},
        "nearest": verdict.nearest,
        "fix": verdict.fix,
    }
    text = f"{verdict}\n\n{picture}" if picture else str(verdict)
    if file := getattr(options, "svg", None):
        drawn = picture or (analysis and _first_read(analysis, verdict.sizes))
        data["svg"] = str(file) if drawn else None
        if drawn:
            write_file(file, drawn.svg())
        else:
            text += f"\nthere is nothing to draw, so {file} was not written"
    return Outcome(text, data, _EXIT[verdict.status])


def _first_read(analysis: "Analysis", sizes: Shape) -> Picture | None:
    """The first input array, with a tile in the middle of those that read it."""
    node = next((x for nodes in analysis.input_nodes for x in nodes if x.value.type.shape), None)
    if node is None:
        return None
    m = node.map
    index = [(d.lower + d.upper) // 2 // size for d, size in zip(m.dims, sizes, strict=True)]
    with suppress(UndecidedError):
        return node.tile.picture(sizes, index, [v.lower for v in m.runtime])
    return None


def _witness_data(witness: Witness) -> dict[str, Any]:
    return {
        "test": witness.test,
        "tile": witness.index,
        "reads": [read._asdict() for read in witness.reads],
        "element": witness.element,
        "text": str(witness),
    }
