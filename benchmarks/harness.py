"""What all benchmark families share: rows of results, timing, tables and JSON."""

import argparse
import json
import math
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

FASTEST = "fastest"
"""As the peer of a target: the fastest peer of each case, a plain copy aside."""
COPY = "copy"
"""The peer that copies the same bytes: a yardstick, not a rival."""
PAUSE = 0.03
"""Seconds between peers, whose worker threads spin for a while after a call."""
TURNS = 3


@dataclass(frozen=True)
class Target:
    """A speed-up over `peer` to reach: in each case, or with `mean` over the rows of a group."""

    peer: str
    ratio: float
    mean: bool = False


@dataclass(frozen=True)
class Row:
    """One case. Times are seconds; `limit` is a time, and `peak_limit` a size, to stay within."""

    group: str
    case: str
    seconds: float
    peers: Mapping[str, float] = field(default_factory=dict)
    targets: tuple[Target, ...] = ()
    limit: float | None = None
    peak_bytes: int | None = None
    peak_limit: int | None = None
    moved_bytes: int | None = None

    def speedup(self, peer: str) -> float | None:
        """The peer's time over ours, or None if it did not run."""
        if peer == FASTEST:
            theirs = min((t for name, t in self.peers.items() if name != COPY), default=None)
        else:
            theirs = self.peers.get(peer)
        return None if theirs is None else theirs / self.seconds

    def misses(self) -> list[str]:
        """The targets of this case alone that it misses."""
        missed = [
            f"{target.ratio:g}x {target.peer}"
            for target in self.targets
            if not target.mean and (self.speedup(target.peer) or math.inf) < target.ratio
        ]
        if self.limit is not None and self.seconds > self.limit:
            missed.append(format_time(self.limit))
        if self.peak_limit is not None and (self.peak_bytes or 0) > self.peak_limit:
            missed.append(format_bytes(self.peak_limit))
        return missed


Family = Callable[[int, bool], list[Row]]


def best_time(call: Callable[[], object], *, budget: float = 0.2, runs: int = 3) -> float:
    """The least seconds a call takes, over `budget` seconds and at least `runs` samples.

    Calls that take over the whole budget get one sample fewer, and short ones run in batches.
    """
    best, batch, taken = math.inf, 1, 0
    deadline = time.perf_counter() + budget
    while taken < runs - (best > budget) or time.perf_counter() < deadline or not taken:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        elapsed = time.perf_counter() - start
        best, taken = min(best, elapsed / batch), taken + 1
        if elapsed < 2e-4:
            batch *= 2
    return best


def time_peers(calls: Mapping[str, Callable[[], object]], *, budget: float) -> dict[str, float]:
    """The best time of each call, in about `budget` seconds each, with a pause after each.

    Calls take turns, so that a slow spell of the machine falls on all of them. One that takes
    over the whole budget gets only its first turn.
    """
    times = dict.fromkeys(calls, math.inf)
    for turn in range(TURNS):
        for name, call in calls.items():
            if not turn or times[name] < budget:
                times[name] = min(times[name], best_time(call, budget=budget / TURNS))
                time.sleep(PAUSE)
    return times


def race(
    ours: Callable[[], object], peers: Mapping[str, Callable[[], object]], *, budget: float
) -> tuple[float, dict[str, float]]:
    """Our time and those of the peers, all taking turns."""
    times = time_peers({"symtile": ours, **peers}, budget=budget)
    return times.pop("symtile"), times


def peak_memory(call: Callable[[], object]) -> int:
    """The most bytes that Python and numpy hold during a call, beyond those held before it.

    The call is made on a new thread, so that scratch memory which threads keep is counted.
    """
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(1) as new_thread:
            new_thread.submit(call).result()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def format_time(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} us"


def format_bytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB" if size >= 2**20 else f"{size / 2**10:.0f} KiB"


def mean_speedup(rows: Iterable[Row], peer: str) -> float | None:
    """The geometric mean of the speed-ups over `peer`, or None if it never ran."""
    ratios = [ratio for row in rows if (ratio := row.speedup(peer)) is not None]
    return statistics.geometric_mean(ratios) if ratios else None


def by_group(rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.group, []).append(row)
    return groups


def print_rows(rows: Iterable[Row]) -> None:
    """Prints a table for each group: our time, our speed-up over each peer, and the targets."""
    for group, members in by_group(rows).items():
        peers = _peers(members)
        table = [["case", "time", "GB/s", *peers, "peak", "missed"]]
        table += [_cells(row, peers) for row in members]
        means = [_format_ratio(mean_speedup(members, peer)) for peer in peers]
        if peers:
            table.append(["geometric mean", "", "", *means, "", ""])
        print(f"\n## {group}\n")
        _print_table(table)
        for target in dict.fromkeys(t for row in members for t in row.targets if t.mean):
            mean = mean_speedup((row for row in members if target in row.targets), target.peer)
            verdict = "not run" if mean is None else "met" if mean >= target.ratio else "MISSED"
            print(f"target: mean {target.ratio:g}x {target.peer}: {verdict} {_format_ratio(mean)}")


def write_json(rows: Sequence[Row], path: Path) -> None:
    """Saves every row, and each group's mean speed-ups."""
    report = {
        group: {
            "means": {peer: mean_speedup(members, peer) for peer in _peers(members)},
            "rows": [asdict(row) | {"missed": row.misses()} for row in members],
        }
        for group, members in by_group(rows).items()
    }
    path.write_text(json.dumps(report, indent=1), encoding="utf-8")


def option_parser(description: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0, help="draws the fresh shapes")
    parser.add_argument("--quick", action="store_true", help="run a few cases of each set")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the rows")
    return parser


def main(run: Family) -> None:
    """The command line of one family, for its `if __name__ == "__main__"`."""
    options = option_parser().parse_args()
    rows = run(options.seed, options.quick)
    print_rows(rows)
    if options.json:
        write_json(rows, options.json)


def _peers(rows: Sequence[Row]) -> list[str]:
    names = list(dict.fromkeys(name for row in rows for name in row.peers))
    return [*names, FASTEST] if len(set(names) - {COPY}) > 1 else names


def _cells(row: Row, peers: Sequence[str]) -> list[str]:
    return [
        row.case,
        format_time(row.seconds),
        "" if row.moved_bytes is None else f"{row.moved_bytes / row.seconds / 1e9:.1f}",
        *(_format_ratio(row.speedup(peer)) for peer in peers),
        "" if row.peak_bytes is None else format_bytes(row.peak_bytes),
        ", ".join(row.misses()),
    ]


def _format_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x" if ratio < 100 else f"{ratio:.0f}x"


def _print_table(table: list[list[str]]) -> None:
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    for first, *rest in zip(*columns, strict=True):
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print("  ".join([first.ljust(widths[0]), *cells]).rstrip(), flush=True)
