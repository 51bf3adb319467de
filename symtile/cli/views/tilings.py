"""Shows tilings for a target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from symtile.cli.outcome import Exit, Outcome
from symtile.cli.views.analyses import analysis_data
from symtile.cli.views.tiles import clause_data
from symtile.errors import TilingError
from symtile.text import columns, labelled

if TYPE_CHECKING:
    from symtile.tiling import Clause
    from symtile.tuning import DeviceTiling, Tiling, Tilings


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
        "conflict": list(map(clause_data, conflict)),
    }
    outputs = ", ".join(f"{x} = {x.type}" for x in tilings.analysis.outputs)
    lines = ["; ".join([outputs, *limits.notes])]
    if not best:
        return Outcome("\n".join(lines + conflict_lines(conflict)), data, Exit.INVALID)
    summaries = [tiling.summary() for tiling in timed(best)]
    headings = list(summaries[0])
    figures = [n for n, name in enumerate(headings) if name not in ("sizes", "grid", "largest")]
    lines += columns([headings, *(list(row.values()) for row in summaries)], right=figures)
    return Outcome("\n".join(lines), data)


def conflict_lines(conflict: Sequence[Clause]) -> list[str]:
    lines = ["no tiling fits, because of:"]
    for clause in conflict:
        lines += [f"  {clause}", f"    from {clause.origin}: {clause.why}"]
        lines += labelled({"fix": clause.fix}, width=4, indent=4)
    return lines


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


def show_pallas(tiling: Tiling | DeviceTiling) -> Outcome:
    """The source of the Pallas specs, after a blank line."""
    try:
        source = tiling.to_pallas().source
    except TilingError as error:  # a TPU also takes sizes whose tiles are no boxes
        advice = "`symtile emit --to pallas` writes the whole kernel"
        return Outcome(
            f"\nThere are no Pallas specs, as {error.message}. {advice}.", {"pallas": None}
        )
    return Outcome(f"\n{source.rstrip()}", {"pallas": source})
