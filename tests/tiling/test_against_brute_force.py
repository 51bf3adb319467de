"""Random maps against the definition. Run this module with FIRST_SEED and COUNT for more."""

import random
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symtile import IndexingMap, SymbolicTile, lower
from symtile.tiling.domains import unmasked
from symtile.tiling.group import groups_of
from symtile.tiling.per_size.refute import refutes
from tests.tiling import random_maps
from tests.tiling.compare import compare_with_brute_force
from tests.tiling.oracle import Oracle


def from_chain(kinds):
    def draw(rng):
        m, shape = random_maps.random_chain(rng, kinds)
        return draw(rng) if m.is_known_empty else (m, shape, None)

    return draw


def from_text(generator):
    def draw(rng):
        text = generator(rng)
        return IndexingMap.parse(text), None, text

    return draw


FAMILIES = {
    "chains": from_chain(random_maps.BASIC),
    "reshapes": from_chain((*random_maps.BASIC, *["reshape"] * 4)),
    "masked": from_chain(random_maps.MASKED),
    "digits": from_text(random_maps.random_digits),
    "sums": from_text(random_maps.random_text),
}


def compare(family, seed):
    rng = random.Random(seed)
    m, shape, text = FAMILIES[family](rng)
    return compare_with_brute_force(m, shape, rng, text)


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=100)
@given(seed=st.integers(0, 2**32))
def test_verdicts_boxes_witnesses_and_nearest_sizes(family, seed):
    compare(family, seed)


def check_refutations(family, seed):
    """Returns how many random boxes of sizes were ruled out. None may hold valid sizes."""
    rng, count = random.Random(seed), 0
    m, shape, text = FAMILIES[family](rng)
    oracle = Oracle(text or str(m), shape)
    valid = [sizes for sizes in oracle.all_sizes() if oracle.is_valid(sizes)]
    for group in groups_of(unmasked(m, oracle.shape)):
        axes = [d.index for d in group.pattern.dims]
        for _ in range(20):
            ends = [sorted(rng.choices(range(1, oracle.shape[axis] + 1), k=2)) for axis in axes]
            if ends and refutes(group.pattern, *zip(*ends, strict=True)):
                count += 1
                for sizes in valid:
                    inside = [
                        a <= sizes[axis] <= b for axis, (a, b) in zip(axes, ends, strict=True)
                    ]
                    assert not all(inside), (m, ends, sizes)
    return count


@pytest.mark.parametrize("family", FAMILIES)
def test_boxes_that_are_ruled_out_hold_no_valid_sizes(family):
    assert sum(check_refutations(family, seed) for seed in range(40)) > 20


def check_every_valid_tiling_runs(m, shape, rng):
    oracle = Oracle(str(m), shape)
    reads = oracle.reads[oracle.inside]
    if not reads.size:
        return 0
    operand = np.arange(1, 1 + np.prod(reads.max(axis=0) + 1)).reshape(reads.max(axis=0) + 1)
    expected = np.zeros(oracle.inside.shape, operand.dtype)
    expected[oracle.inside] = operand[tuple(reads.T)]
    valid = list(SymbolicTile.from_indexing_map(m, shape).valid_sizes())
    for sizes in valid:
        runtime = rng.choice(list(oracle.all_runtimes()))
        plan = lower(m, operand.shape, operand.dtype, sizes=sizes, out_shape=shape)
        whole = oracle.cell(shape, [0] * len(shape), runtime)
        assert np.array_equal(plan(operand, runtime=runtime), expected[whole]), (m, sizes)
    return len(valid)


@settings(max_examples=60)
@given(seed=st.integers(0, 2**32))
def test_every_valid_tiling_lowers_and_runs(seed):
    rng = random.Random(seed)
    m, shape, _ = FAMILIES["masked"](rng)
    check_every_valid_tiling_runs(m, shape, rng)


@pytest.mark.parametrize("elements", [(48, 120, 360), (720720, 1 << 20), (1 << 60, 45 << 54)])
def test_most_chains_have_a_closed_form(elements):
    rng = random.Random(0)
    chains = [random_maps.random_chain(rng, elements=elements) for _ in range(400)]
    assert sum(SymbolicTile.from_indexing_map(*chain).closed_form for chain in chains) >= 0.93 * 400


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    maps = sizes = runs = 0
    for seed in range(first, first + count):
        for family in FAMILIES:
            tile, _ = compare(family, seed)
            check_refutations(family, seed)
            maps, sizes = maps + 1, sizes + np.prod(tile.out_shape)
            if family == "masked":
                runs += check_every_valid_tiling_runs(tile.map, tile.out_shape, random.Random(seed))
    print(f"{maps} maps and {sizes} size tuples agree with brute force; {runs} tilings ran")
