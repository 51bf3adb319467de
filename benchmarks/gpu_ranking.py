"""Scores the ranking for a GPU on measured matmuls whose shapes its constants were not fitted to.

    SYMTILE_MATMUL_TIMES=folder python -m benchmarks.gpu_ranking

A score is the best measured time over that of the pick, as a geometric mean over the problems.
"""

import argparse
import statistics

import numpy as np

from benchmarks.measured_matmuls import measured, share_of_best
from symtile.text import columns


def scores(device: str) -> list[str]:
    first, five, errors = [], [], []
    for problem, times in measured(device).items():
        if problem.is_held_out:
            tilings, seconds = problem.analysis().tilings(device), list(times.values())
            estimated = [
                tilings.at(sizes, num_warps=warps, num_stages=stages).seconds
                for sizes, warps, stages in times
            ]
            first.append(share_of_best(estimated, seconds, 1))
            five.append(share_of_best(estimated, seconds, 5))
            errors.append(abs(estimated[np.argmin(seconds)] / min(seconds) - 1))
    means = [f"{statistics.geometric_mean(shares):.4f}" for shares in (first, five)]
    return [device, f"{len(first):,}", *means, f"{statistics.median(errors):.0%}"]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    heading = ["device", "problems", "first pick", "best of five", "median error of the time"]
    print(*columns([heading, scores("h100"), scores("a100")], right=range(1, 5)), sep="\n")


if __name__ == "__main__":
    main()
