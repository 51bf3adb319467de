"""Shows the way on from "no sizes": which instructions clash, and what to materialize."""

import shlex

from symtile.affine import Attempt
from symtile.analysis.tile_analysis import TileAnalysis
from symtile.cli.outcome import Outcome, stacked
from symtile.cli.views.analyses import instruction_data
from symtile.partition import least_cuts
from symtile.render.captions import least_cuts_heading, materialize_fix
from symtile.tiling import Requirement
from symtile.tuning import DeviceOrTargets, Memory

_CLASHING_SHOWN = 8


def show_least_cuts(
    analysis: TileAnalysis,
    target: DeviceOrTargets = None,
    memory: Memory = None,
    require: Requirement = None,
) -> Outcome:
    """It names no set if there are sizes, or if nothing that is materialized gives any."""
    cuts = None
    with Attempt():
        cuts = least_cuts(analysis, target, memory, require)
    if cuts is None or not cuts.instructions:
        hint = "`symtile partition` cuts the program into kernels and other steps"
        return Outcome(hint if analysis.opaque and not cuts else "", {"least_cuts": None})
    lines = []
    if cuts.clashing:
        lines += ["instructions that clash:"]
        lines += [f"  {x.label}" for x in cuts.clashing[:_CLASHING_SHOWN]]
    lines += [f"{least_cuts_heading(cuts.is_least)}:", *(f"  {x.label}" for x in cuts.instructions)]
    lines.append(
        f"add --materialize {shlex.join(cuts.names)}, "
        "or let `symtile partition` cut the whole program into kernels"
    )
    data = {
        "clashing": list(map(instruction_data, cuts.clashing)),
        "materialize": list(map(instruction_data, cuts.instructions)),
        "is_least": cuts.is_least,
    }
    return Outcome("\n".join(lines), {"least_cuts": data})


def with_least_cuts(verdict: Outcome, cuts: Outcome) -> Outcome:
    """A verdict's own fix names one instruction that clashes, which may not be enough."""
    fix, found = verdict.data["fix"], cuts.data["least_cuts"]
    if found and "materialize" in fix:
        better = materialize_fix(x["name"] for x in found["materialize"])
        verdict = stacked(
            verdict._replace(text=verdict.text.replace(fix, better)), Outcome("", {"fix": better})
        )
    return stacked(verdict, cuts._replace(text=cuts.text and f"\n{cuts.text}"))
