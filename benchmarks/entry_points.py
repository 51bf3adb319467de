"""The entry points that have no target of their own, at the usual size and at ten times that.

Inputs are drawn fresh and timed once. Each row gives the median, and names the slowest case.
"""

import itertools
import random
import statistics
from collections.abc import Callable, Iterable
from functools import partial

from benchmarks.harness import Row, format_time, main
from benchmarks.programs import attention_blocks, convolution_blocks, once
from benchmarks.tiles import random_sizes
from symtile import IndexingMap, SymbolicTile, UndecidedError, load_hlo
from tests.tiling.random_maps import random_chain

ELEMENTS = {
    "a million elements": (720720, 1 << 20, 3 << 18, 1000000),
    "10^12 elements": (1 << 40, 45 << 34, 10**12),
}


def row(group: str, case: str, calls: Iterable[Callable[[], object]]) -> Row:
    undecided = 0

    def attempt(call: Callable[[], object]) -> None:
        nonlocal undecided
        try:
            call()
        except UndecidedError:
            undecided += 1

    times = [once(partial(attempt, call)) for call in calls]
    notes = f"slowest of {len(times)} {format_time(max(times))}, {undecided} undecided"
    return Row(group, f"{case}; {notes}", statistics.median(times))


def wide_map(rng: random.Random, rank: int) -> str:
    """Each axis is split in two."""
    widths = {f"d{axis}": rng.randint(2, 99) for axis in range(rank)}
    results = [f"{d} floordiv {n}, {d} mod {n}" for d, n in widths.items()]
    domain = [f"{d} in [0, {n * rng.randint(2, 99) - 1}]" for d, n in widths.items()]
    return f"({', '.join(widths)}) -> ({', '.join(results)}), domain: {', '.join(domain)}"


def maps(rng: random.Random, count: int) -> list[Row]:
    methods = {
        "simplify": IndexingMap.simplify,
        "print": str,
        "invert": IndexingMap.inverse,
        "count elements": IndexingMap.count_elements,
        "derive a tile": lambda m: SymbolicTile(m).tile_map,
    }
    rows = []
    for rank in (3, 30):
        calls = [partial(IndexingMap.parse, wide_map(rng, rank)) for _ in range(count)]
        rows.append(row("Maps", f"parse, rank {rank}", calls))
        for name, method in methods.items():
            calls = [partial(method, IndexingMap.parse(wide_map(rng, rank))) for _ in range(count)]
            rows.append(row("Maps", f"{name}, rank {rank}", calls))
    return rows


def draw_tiles(rng: random.Random, count: int, elements, closed_form: bool) -> list[SymbolicTile]:
    tiles = (SymbolicTile(*random_chain(rng, elements=elements)) for _ in itertools.count())
    wanted = (t for t in tiles if t.closed_form == closed_form and t.constraints.clauses)
    return list(itertools.islice(wanted, count))


def searches(rng: random.Random, count: int) -> list[Row]:
    questions = {
        "is satisfiable": lambda tile: tile.is_satisfiable,
        "first five valid sizes": lambda tile: list(itertools.islice(tile.valid_sizes(), 5)),
        "nearest sizes": lambda tile: tile.check(random_sizes(rng, tile)).nearest,
        "picture of the whole": lambda tile: tile.picture(
            tile.out_shape, [0] * len(tile.out_shape)
        ),
    }
    rows = []
    for closed_form, (size, elements) in itertools.product((True, False), ELEMENTS.items()):
        group = f"Tiles with {'a' if closed_form else 'no'} closed form"
        tiles = draw_tiles(rng, count if closed_form else count // 2, elements, closed_form)
        for name, ask in questions.items():
            rows.append(row(group, f"{name}, {size}", [partial(ask, tile) for tile in tiles]))
    return rows


def programs(rng: random.Random, quick: bool) -> list[Row]:
    views = {
        "best tilings": lambda a: a.tilings("triton", "16MiB").best(5),
        "report": lambda a: a.report().html(),
    }
    rows = []
    for scale, (name, view) in itertools.product((1,) if quick else (1, 10), views.items()):
        shape = rng.randint(100, 999), rng.randint(2, 20), rng.randint(16, 99)
        texts = {
            f"{6 * scale} attention layers": attention_blocks(6 * scale, *shape),
            f"{3 * scale} residual convolutions": convolution_blocks(3 * scale, shape[0], 8),
        }
        for case, text in texts.items():
            analysis = load_hlo(str(text)).analyze()
            case = f"{name}, {case}: {len(analysis.nodes):,} pairs"
            rows.append(Row("Views of a program", case, once(partial(view, analysis))))
    return rows


def run(seed: int, quick: bool) -> list[Row]:
    rng, count = random.Random(seed), 3 if quick else 20
    return [*maps(rng, count), *searches(rng, count), *programs(rng, quick)]


if __name__ == "__main__":
    main(run)
