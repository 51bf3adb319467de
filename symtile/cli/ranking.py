"""`tiles`: the best tilings of one kernel, for a device or under sets of rules."""

from argparse import Namespace

from symtile.cli.inputs import Input
from symtile.cli.outcome import Outcome, stacked
from symtile.cli.targets import load_tilings, read_hardware
from symtile.cli.views.devices import show_device_ranking, show_triton_configs
from symtile.cli.views.tilings import show_pallas, show_ranking
from symtile.tiling import time_limit
from symtile.tuning import DeviceTilings


@time_limit()
def rank_tilings(source: Input, options: Namespace, count: int) -> Outcome:
    tilings = load_tilings(source, read_hardware(options), options)
    if isinstance(tilings, DeviceTilings):
        parts = [show_device_ranking(tilings, tilings.best(count))]
        if options.triton_configs and tilings.best(1):
            parts.append(show_triton_configs(tilings.best(count)))
    else:
        parts = [show_ranking(tilings, tilings.best(count))]
    if options.pallas:
        parts += [show_pallas(best) for best in tilings.best(1)]
    return stacked(*parts)
