"""`explain`: the verdict on tile sizes, what they read, and what they take on a target.

It imports each stage only when its input needs that one.
"""

from __future__ import annotations

from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from symtile.cli import inputs
from symtile.cli.files import write_file
from symtile.cli.inputs import Input
from symtile.cli.outcome import Outcome, stacked
from symtile.cli.views.analyses import show_failing_instruction, show_reads
from symtile.cli.views.tiles import show_middle_tile, show_verdict
from symtile.cli.views.tilings import show_pallas, show_tiling
from symtile.errors import UndecidedError
from symtile.tiling import Verdict, judge, time_limit

if TYPE_CHECKING:
    from symtile.analysis.tile_analysis import TileAnalysis
    from symtile.render.picture import Picture
    from symtile.tuning import DeviceOrTargets


def explain_sizes(source: Input, options: Namespace) -> Outcome:
    limits = (options.target, options.memory, options.warps, options.stages)
    if options.pallas or any(limit is not None for limit in limits):
        return _explain_on_target(source, options)
    if source.kind == "map":
        return _explain_map(source, options)
    analysis = inputs.load_analysis(source, options)
    verdict = judge(inputs.with_requirements(analysis.constraints, options), options.tile)
    parts = [
        _show_verdict_on_program(analysis, verdict, None, options),
        show_failing_instruction(analysis.check(options.tile).instruction),
    ]
    if verdict:
        parts.append(show_reads(analysis, options.tile))
    return stacked(*parts, _draw_program(analysis, verdict, options.svg))


def _explain_map(source: Input, options: Namespace) -> Outcome:
    tile = inputs.load_tile(source, options)
    verdict = judge(inputs.with_requirements(tile.constraints, options), options.tile)
    parts, picture = [show_verdict(verdict)], verdict.picture
    if verdict and 0 not in tile.out_shape:
        box, picture = show_middle_tile(tile, options.tile)
        parts.append(box)
    if options.svg:
        parts.append(_write_svg(picture, options.svg))
    return stacked(*parts)


def _explain_on_target(source: Input, options: Namespace) -> Outcome:
    from symtile.cli.targets import load_tilings, read_hardware, verdict_on_tile
    from symtile.cli.views.devices import show_device_verdict
    from symtile.tuning import Tilings
    from symtile.tuning.devices.verdicts import DeviceVerdict

    hardware, sizes = read_hardware(options), options.tile
    with time_limit():
        tilings = load_tilings(source, hardware, options)
        analysis, verdict = tilings.analysis, verdict_on_tile(tilings, options)
    shown = _show_verdict_on_program(analysis, verdict, hardware.targets, options)
    parts = [shown, show_failing_instruction(verdict.instruction)]
    if verdict and isinstance(tilings, Tilings):
        parts.append(show_tiling(tilings.at(sizes)))
    if verdict and analysis.check(sizes):  # a device also takes sizes whose loads are no boxes
        parts.append(show_reads(analysis, sizes))
    if isinstance(verdict, DeviceVerdict):
        parts.append(show_device_verdict(verdict))
    parts.append(_draw_program(analysis, verdict, options.svg))
    if verdict and options.pallas:
        parts.append(show_pallas(tilings.at(sizes)))
    return stacked(*parts)


def _show_verdict_on_program(
    analysis: TileAnalysis, verdict: Verdict, target: DeviceOrTargets, options: Namespace
) -> Outcome:
    """The verdict, with what to materialize if no sizes would do."""
    with time_limit():
        shown = show_verdict(verdict)
    if verdict.status != "invalid" or verdict.nearest:
        return shown
    from symtile.cli.views.cuts import show_least_cuts, with_least_cuts

    cuts = show_least_cuts(analysis, target, options.memory, options.require)
    return with_least_cuts(shown, cuts)


def _draw_program(analysis: TileAnalysis, verdict: Verdict, path: Path | None) -> Outcome:
    """Writes the witness, or else what one tile reads of the first input that is not a scalar."""
    if path is None:
        return Outcome("", {})
    from symtile.render.picture import draw_middle_tile

    picture = verdict.picture
    arrays = [node for nodes in analysis.input_nodes for node in nodes if node.value.type.shape]
    if picture is None and arrays:
        with suppress(UndecidedError):
            picture = draw_middle_tile(arrays[0].tile, verdict.sizes)
    return _write_svg(picture, path)


def _write_svg(picture: Picture | None, path: Path) -> Outcome:
    if picture is None:
        return Outcome(f"there is nothing to draw, so {path} was not written", {"svg": None})
    write_file(path, picture.svg())
    return Outcome("", {"svg": str(path)})
