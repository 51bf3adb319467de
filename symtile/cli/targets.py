"""`tiles`, `report`, and `explain` for a target: for any kind of input."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from symtile.arguments import as_int
from symtile.cli.files import write_file
from symtile.cli.inputs import Input
from symtile.cli.outcome import Exit, Outcome
from symtile.cli.program_views import instruction_data, show_reads
from symtile.cli.programs import load_analysis
from symtile.cli.views import clause_data, show_verdict
from symtile.tiling import Clause, time_limit, timed
from symtile.tuning import Tiling, Tilings

_LEFT_ALIGNED = ("sizes", "grid", "largest")


@time_limit()
def tiles(source: Input, options: Namespace) -> Outcome:
    count = as_int(options.top, "--top", minimum=1)
    tilings = _tilings(source, options)
    best, conflict, output = tilings.best(count), tilings.conflict(), tilings.analysis.output
    heading = "; ".join([f"{output} = {output.type}", *tilings.limits.notes])
    data = {
        "target": tilings.limits.target_name,
        "targets": [target.name for target in tilings.limits.targets],
        "memory": tilings.limits.memory,
        "extents": tilings.analysis.extents,
        "tilings": list(map(_tiling_data, timed(best))),
        "conflict": list(map(clause_data, conflict)),
    }
    if not best:
        return Outcome(f"{heading}\n{_conflict_text(conflict)}", data, Exit.INVALID)
    return _with_pallas(Outcome(f"{heading}\n{_ranking_text(best)}", data), best[0], options)


@time_limit()
def explain(source: Input, options: Namespace) -> Outcome:
    tilings = _tilings(source, options)
    verdict = tilings.limits.check(options.tile)
    shown = show_verdict(verdict, options, analysis=tilings.analysis)
    culprit = verdict.instruction
    data = shown.data | {"instruction": culprit and instruction_data(culprit)}
    if not verdict:
        return Outcome(shown.text, data, shown.status)
    tiling, reads = tilings.at(options.tile), show_reads(tilings.analysis, options.tile)
    data |= reads.data | {"tiling": _tiling_data(tiling)}
    return _with_pallas(Outcome(f"{shown.text}\n{tiling}\n{reads.text}", data), tiling, options)


@time_limit()
def report(source: Input, options: Namespace) -> Outcome:
    from symtile.render.report import Report

    name = Path(source.name).name if source.kind == "hlo" else source.text.strip()
    title = " ".join(filter(None, (name.partition("domain:")[0].rstrip(", \n"), options.fusion)))
    page = Report(_tilings(source, options), options.tile, title=title).html()
    write_file(options.file, page)
    return Outcome(f"wrote {options.file}", {"file": str(options.file)})


def _tilings(source: Input, options: Namespace) -> Tilings:
    analysis = load_analysis(source, options)
    tilings = analysis.tilings(options.target, options.memory, require=options.require)
    if getattr(options, "pallas", False):
        tilings.limits.require_pallas()
    return tilings


def _with_pallas(outcome: Outcome, tiling: Tiling, options: Namespace) -> Outcome:
    if not options.pallas:
        return outcome
    source = tiling.to_pallas().source
    return Outcome(f"{outcome.text}\n\n{source.rstrip()}", outcome.data | {"pallas": source})


def _tiling_data(tiling: Tiling) -> dict[str, Any]:
    figures = ("peak_bytes", "bytes_read", "minimum_bytes", "padding", "run_bytes", "cost")
    return {
        "sizes": tiling.sizes,
        "grid": tiling.grid,
        "largest": tiling.largest.name,
        **{name: getattr(tiling, name) for name in figures},
    }


def _ranking_text(best: list[Tiling]) -> str:
    rows = [tiling.summary() for tiling in timed(best)]
    columns = []
    for heading in rows[0]:
        cells = [heading, *(row[heading] for row in rows)]
        align = str.ljust if heading in _LEFT_ALIGNED else str.rjust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    return "\n".join(map("  ".join, zip(*columns, strict=True)))


def _conflict_text(conflict: list[Clause]) -> str:
    lines = ["no tiling fits, because of:"]
    for clause in conflict:
        lines += [f"  {clause}", f"    from {clause.origin}: {clause.why}"]
        lines += [f"    fix: {clause.fix}"] if clause.fix else []
    return "\n".join(lines)
