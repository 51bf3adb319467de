"""`tiles`: the best tilings of one kernel, for a device or under sets of rules."""

from argparse import Namespace

from symtile.analysis.tile_analysis import TileAnalysis
from symtile.cli.inputs import Input
from symtile.cli.outcome import Outcome, stacked
from symtile.cli.targets import load_tilings, read_hardware
from symtile.cli.views.devices import show_device_ranking, show_triton_configs
from symtile.cli.views.tilings import show_pallas, show_ranking
from symtile.graph import operations as ops
from symtile.tiling import time_limit
from symtile.tuning import DeviceTilings

_MOST_PRODUCTS = 2
"""Attention has this many. A program with more is seldom best as one kernel."""


def rank_tilings(source: Input, options: Namespace, count: int) -> Outcome:
    hardware = read_hardware(options)
    with time_limit():
        tilings = load_tilings(source, hardware, options)
        if isinstance(tilings, DeviceTilings):
            parts = [show_device_ranking(tilings, tilings.best(count))]
        else:
            parts = [show_ranking(tilings, tilings.best(count))]
    if not (best := tilings.best(1)):
        from symtile.cli.views.cuts import show_least_cuts

        limits = hardware.targets, options.memory, options.require
        return stacked(*parts, show_least_cuts(tilings.analysis, *limits))
    parts.append(_hint_at_partition(tilings.analysis))
    if options.triton_configs and isinstance(tilings, DeviceTilings):
        parts.append(show_triton_configs(tilings.best(count)))
    if options.pallas:
        parts.append(show_pallas(best[0]))
    return stacked(*parts)


def _hint_at_partition(analysis: TileAnalysis) -> Outcome:
    values = {node.value for node in analysis.nodes}
    products = sum(isinstance(value.operation, ops.Dot | ops.Convolution) for value in values)
    hint = (
        f"This ranks {products} products as one kernel. "
        "`symtile partition` cuts a program into the kernels that are fastest."
    )
    return Outcome(hint if products > _MOST_PRODUCTS else "", {})
