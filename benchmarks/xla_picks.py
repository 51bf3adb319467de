"""XLA's tile sizes in compiled modules, beside our ranking. It needs no GPU.

For each fusion that states its sizes, it says whether the device accepts them at XLA's warps and
stages, where they would rank in our list, and their estimated time over that of our best. Both
times are symtile's estimates, so this shows how far two models agree, and not which is right.
"""

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import symtile
from symtile.dumps.costs import StepCost, step_costs
from symtile.render.captions import config_text
from symtile.text import columns, seconds_text
from symtile.tuning import as_device

WORTH_EXPLAINING = 1.3


class Comparison(NamedTuple):
    name: str
    cost: StepCost

    @property
    def is_accepted(self) -> bool:
        return bool(self.cost.picked and self.cost.picked.fits)

    @property
    def ratio(self) -> float:
        return self.cost.picked.seconds / self.cost.best.seconds

    def row(self) -> list[str]:
        picked, best = self.cost.picked, self.cost.best
        cells = [self.name, str(len(self.cost.instructions)), config_text(*self.cost.pick)]
        if not self.is_accepted:
            return [*cells, "no", *[""] * 4, picked.problem if picked else self.cost.note]
        listed = best.tilings.best(10_000)
        rank = 1 + sum(tiling.seconds < picked.seconds for tiling in listed)
        why = (
            f"{picked.programs:,} programs against {best.programs:,}; {picked.bound} takes "
            f"{seconds_text(picked.limits[picked.bound])} against "
            f"{seconds_text(best.limits.get(picked.bound, 0))}"
        )
        return [
            *cells,
            "yes",
            f"{rank} of {len(listed)}",
            seconds_text(picked.seconds),
            f"{self.ratio:.2f}x",
            config_text(best.sizes, best.num_warps, best.num_stages),
            why if self.ratio > WORTH_EXPLAINING else "",
        ]


def comparisons(file: Path, device: str) -> Iterator[Comparison]:
    """One for each distinct fusion with a pick."""
    for cost in step_costs(symtile.load(file).computation, as_device(device)):
        if cost.pick:
            yield Comparison(f"{file.stem}/{cost.instructions[0].name}", cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of compiled modules, each a .hlo file")
    parser.add_argument("--target", default="h100")
    options = parser.parse_args()
    files = sorted(options.folder.glob("*.hlo"))
    found = [x for file in files for x in comparisons(file, options.target)]
    accepted = [x for x in found for _ in x.cost.instructions if x.is_accepted]
    if not found:
        parser.error(f"no .hlo file in {options.folder} states tile sizes")
    headings = ["fusion", "copies", "XLA's pick", "fits", "rank", "time", "ratio", "our best", ""]
    print(*columns([headings, *(x.row() for x in found)], right=(1, 4, 5, 6)), sep="\n")
    print(f"\naccepted: {len(accepted)} of {sum(len(x.cost.instructions) for x in found)}")
    if ratios := [x.ratio for x in accepted]:
        over = sum(ratio > WORTH_EXPLAINING for ratio in ratios)
        print(
            f"estimate over our best: mean {statistics.geometric_mean(ratios):.2f}x, "
            f"worst {max(ratios):.2f}x; {over} over {WORTH_EXPLAINING}x"
        )


if __name__ == "__main__":
    main()
