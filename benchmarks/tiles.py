"""Deriving symbolic tiles and checking sizes, beside isl deciding the same sizes.

The maps are random chains of up to four reshapes, transposes, reverses, slices and windows. Every
cache is emptied before each timed call.
"""

import random
import statistics
import time

import islpy as isl

from benchmarks.harness import Row, Target, best_time, main
from symtile import SymbolicTile, clear_caches
from symtile.affine import Division, FloorDiv
from tests.tiling.random_maps import random_chain

ELEMENTS = {
    "about 100 elements": (48, 60, 72, 96, 120, 144),
    "about a million elements": (720720, 1 << 20, 3 << 18, 1000000),
    "about 2^60 elements": (1 << 60, 45 << 54, 10**18),
}


def run(seed: int, quick: bool) -> list[Row]:
    rng, rows = random.Random(seed), []

    def cold(call, *arguments):
        clear_caches()
        start = time.perf_counter()
        result = call(*arguments)
        return time.perf_counter() - start, result

    for name, elements in ELEMENTS.items():
        chains = [random_chain(rng, elements=elements) for _ in range(200 if quick else 2000)]
        times, tiles = zip(*[cold(derive, *chain) for chain in chains], strict=True)
        share = statistics.fmean(tile.closed_form for tile in tiles)
        case = f"{name}, median; {share:.1%} of {len(tiles)} in closed form"
        rows.append(Row("derive a tile", case, statistics.median(times), limit=5e-4))
        dividing = [t for t, tile in zip(times, tiles, strict=True) if divides(tile)]
        rows.append(Row("derive a tile", "  those with a division", statistics.median(dividing)))

        constrained = [tile for tile in tiles if tile.constraints.clauses]
        ours, theirs = [], []
        for tile in [tile for tile in constrained if tile.closed_form][: 20 if quick else 100]:
            sizes = random_sizes(rng, tile)
            seconds, answer = cold(isl_is_valid, tile, sizes)
            if answer not in (None, bool(tile.check(sizes))):
                raise AssertionError(f"isl disagrees on {tile!r} at {sizes}")
            ours.append(best_time(lambda t=tile, s=sizes: t.check(s), budget=0.002))
            theirs.append(seconds)
        peers, targets = {"isl": statistics.median(theirs)}, (Target("isl", 100),)
        case = f"{name}, median"
        rows.append(
            Row("check in closed form", case, statistics.median(ours), peers, targets, 2e-5)
        )

        open_tiles = [tile for tile in constrained if not tile.closed_form]
        checks = [cold(tile.check, random_sizes(rng, tile)) for tile in open_tiles]
        unknown = sum(verdict.status == "unknown" for _, verdict in checks)
        case = f"{name}, median; {unknown} of {len(checks)} unknown"
        rows.append(
            Row("check per size", case, statistics.median(t for t, _ in checks), limit=5e-4)
        )
    return rows


def derive(m, out_shape):
    tile = SymbolicTile.from_indexing_map(m, out_shape)
    _ = tile.tile_map
    return tile


def divides(tile):
    return not all(e.is_affine for e in tile.map.results)


def random_sizes(rng, tile):
    """Sizes as people try them: 1, powers of two, whole axes, and anything else."""
    return [
        min(n, rng.choice([1, 1 << rng.randint(1, 7), n, rng.randint(1, min(n, 512))]))
        for n in tile.out_shape
    ]


def isl_is_valid(tile, sizes):
    """Both tests of validity, put to isl. None if it takes too many operations."""
    m, context = tile.map, isl.Context()
    context.set_max_operations(300_000)
    extents = [*tile.out_shape, *[s.extent for s in m.ranges]]
    cuts = list(enumerate(zip([*sizes, *extents[len(sizes) :]], extents, strict=True)))

    def reads(place):
        names = {
            v: f"({place.format(a=a, t=t)})"
            for v, (a, (t, _)) in zip(m.variables, cuts, strict=True)
        }
        return [isl_text(e, names) for e in m.results]

    point, origin, within, zero = map(reads, ("{t}*k{a} + i{a}", "{t}*k{a}", "i{a}", "0"))
    names = ", ".join(f"k{a}, i{a}" for a, _ in cuts)
    grid = " and ".join(
        f"k{a} >= 0 and 0 <= i{a} < {t} and {t}*k{a} + i{a} < {n}" for a, (t, n) in cuts
    )
    drifts = [
        f"{p} - {o} != {w} - {z}" for p, o, w, z in zip(point, origin, within, zero, strict=True)
    ]
    positions = ", ".join(f"i{a}" for a, _ in cuts)
    first = " and ".join(f"0 <= i{a} < {t}" for a, (t, _) in cuts)
    try:
        if not isl.Set(f"{{ [{names}] : {grid} and ({' or '.join(drifts)}) }}", context).is_empty():
            return False
        read = isl.Map(f"{{ [{positions}] -> [{', '.join(within)}] : {first} }}", context).range()
        box = isl.Set("{ [] }", context)
        for j in range(len(within)):
            side = read.project_out(isl.dim_type.set, j + 1, len(within) - j - 1)
            side = side.project_out(isl.dim_type.set, 0, j)
            low, high = side.dim_min_val(0).to_python(), side.dim_max_val(0).to_python()
            above = side & isl.Set(f"{{ [x] : x > {low} }}", context)
            step = 1 if low == high else above.dim_min_val(0).to_python() - low
            progression = f"{{ [x] : {low} <= x <= {high} and (x - {low}) mod {step} = 0 }}"
            box = box.flat_product(isl.Set(progression, context))
        return read.is_equal(box)
    except isl.Error:
        return None


def isl_text(e, names):
    def atom_text(atom):
        if not isinstance(atom, Division):
            return names[atom]
        x = isl_text(atom.dividend, names)
        return (
            f"floor({x}/{atom.divisor})"
            if isinstance(atom, FloorDiv)
            else f"({x} mod {atom.divisor})"
        )

    return f"({' + '.join([*[f'{k}*{atom_text(atom)}' for atom, k in e.terms], str(e.constant)])})"


if __name__ == "__main__":
    main(run)
