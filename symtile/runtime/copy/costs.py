"""What the work of a micro-kernel costs, for choosing among those that fit a narrow matrix."""

from typing import NamedTuple

from symtile.jit import LINE, Cpu


class Work(NamedTuple):
    """How many there are of each thing that takes time, or else what one of each costs."""

    matrices: float = 0
    tiles: float = 0
    zips: float = 0
    merges: float = 0
    """Other shuffles, counted as the two or three zips that each is worth within 16 bytes."""
    late_shuffles: float = 0
    """Those past the first 512, where a loop outgrows the cache of decoded instructions."""
    lanes: float = 0
    """Each is loaded and stored."""
    wide_lanes: float = 0
    """Those of the lanes that are a whole vector of 64 bytes."""
    spills: float = 0
    """The vectors for which there is no register."""
    rows: float = 0
    """Each is found in a table."""


# Least-squares fits to the times of every candidate for random transposes with short axes, within
# the level 2 cache. `python -m benchmarks.fit_costs` makes one for the host.
_ZEN_3 = Work(64, 8, 1, 1, 1, 9, 0, 12, 5)
_ZEN_5 = Work(202, 35, 7, 3, 0, 40, 107, 45, 12)


def cost_of(work: Work, cpu: Cpu) -> float:
    """The time that `work` takes, in a unit that depends on the processor."""
    weights = _ZEN_5 if cpu.vector == LINE else _ZEN_3
    return sum(count * weight for count, weight in zip(work, weights, strict=True))
