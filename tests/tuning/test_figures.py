"""What a tiling reports, against counts made tile by tile."""

import random

import numpy as np
import pytest

import symtile
from symtile.program import from_map
from symtile.tuning import minimum
from tests.program.checks import CORPUS_FILES, covered, stored_arrays
from tests.program.random_programs import RandomProgram
from tests.tuning.support import (
    analyze,
    applied,
    centred,
    corpus,
    counted_bytes,
    matmul,
    substituted,
    transposed,
    typed,
)

# Here, which tiles are masked out depends on a runtime offset. The prediction takes it as 0.
OFFSET_ARGUMENT = {"kv_cache_update": 2}


def sampled(analysis, count, seed=0, most_tiles=60):
    best = analysis.tilings().best(40)
    few_tiles = [tiling for tiling in best if np.prod(tiling.grid) <= most_tiles]
    return best[:1] + random.Random(seed).sample(few_tiles, min(count, len(few_tiles)))


@pytest.mark.parametrize("file", CORPUS_FILES)
def test_bytes_read_equal_those_counted(file):
    args, _ = stored_arrays(file)
    if (number := OFFSET_ARGUMENT.get(file.partition(".")[0])) is not None:
        args[number] = np.zeros_like(args[number])
    analysis = corpus(file)
    for tiling in sampled(analysis, 2):
        assert tiling.bytes_read == counted_bytes(analysis, tiling.sizes, args)
        assert tiling.bytes_read >= tiling.minimum_bytes


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_read_what_is_predicted(seed):
    kinds = [k for k in RandomProgram.ALL if k not in ("update", "dynamic_slice", "gather", "add")]
    program = RandomProgram(seed, kinds, 4)
    analysis = symtile.load_hlo(program.text).analyze(reductions=seed % 3 == 0)
    for tiling in sampled(analysis, 3, seed):
        counted = counted_bytes(analysis, tiling.sizes)
        if analysis.reductions:  # that count reads every box again in each step of every loop
            assert tiling.minimum_bytes <= tiling.bytes_read <= counted
        else:
            assert tiling.bytes_read == counted


@pytest.mark.parametrize(
    "name",
    ["softmax", "roll", "pack", "max_pool", "strided_slice_reshape"],
)
@pytest.mark.parametrize("target", [None, "triton"])
def test_formulas_give_the_figures(name, target):
    analysis = corpus(f"{name}.hlo")
    tilings = analysis.tilings(target)
    traffic, footprint = tilings.traffic, tilings.footprint
    for tiling in (tilings.at(other.sizes) for other in sampled(analysis, 2)):
        assert substituted(traffic, tiling.sizes) == tiling.bytes_read
        assert substituted(footprint, tiling.sizes) == tiling.peak_bytes


def test_formulas_of_a_matrix_product():
    tilings = matmul([100], [60], 16).tilings()
    assert str(tilings.footprint) == "4*t0*t1 + 64*t0 + 64*t1"
    assert substituted(tilings.traffic, (32, 16)) == 4 * 4 * (32 + 16) * 16 * 4


def test_narrow_elements_round_up_to_bytes():
    tilings = applied("negate(x)", (9,), element="s4").tilings()
    tiling = tilings.at([3])
    assert (tiling.bytes_read, tiling.minimum_bytes, tiling.peak_bytes) == (5, 5, 3)
    assert substituted(tilings.traffic, [3]) == 5


@pytest.mark.parametrize("seed", range(30))
def test_the_minimum_is_what_single_elements_read(seed):
    kinds = ("reshape", "transpose", "reverse", "slice", "pad", "concatenate", "add")
    analysis = symtile.load_hlo(RandomProgram(seed, kinds, 4).text).analyze()
    ones = (1,) * len(analysis.shape)
    reads = [analysis.reads(ones, index) for index in np.ndindex(*analysis.shape)]
    elements = sum(
        covered([box for boxes in reads for box in boxes[number]], value.type.shape).sum()
        for number, value in enumerate(analysis.inputs)
    )
    assert analysis.tilings().minimum_bytes == 4 * elements


def test_the_minimum_joins_overlapping_reads_of_a_large_array():
    analysis = analyze(
        "x = f32[100000,100000] parameter(0)",
        "a = f32[99999,99999] slice(x), slice={[0:99999], [0:99999]}",
        "b = f32[99999,99999] slice(x), slice={[1:100000], [1:100000]}",
        "y = f32[99999,99999] add(a, b)",
    )
    assert analysis.tilings().minimum_bytes == 4 * (10**10 - 2)


def sum_of_slices(shape, view, windows):
    """The sum of slices of a reshaped array. A window has a range for each axis."""
    result = typed(list(map(len, windows[0])))
    lines = [f"x = {typed(shape)} parameter(0)", f"v = {typed(view)} reshape(x)"]
    for n, window in enumerate(windows):
        text = ", ".join(f"[{r.start}:{r[-1] + 1}:{r.step}]" for r in window)
        lines.append(f"a{n} = {result} slice(v), slice={{{text}}}")
        lines.append(f"y{n} = {result} add(a{n}, {f'y{n - 1}' if n else 'a0'})")
    return analyze(*lines)


N = 2**30


@pytest.mark.parametrize(
    ("shape", "view", "windows", "elements"),
    [
        ([2 * N], [2 * N], [[range(N)], [range(N, 2 * N)]], 2 * N),
        ([2, N], [2 * N], [[range(N - 1)], [range(N + 1, 2 * N)]], 2 * N - 2),
        ([2 * N], [2 * N], [[range(n, N + n)] for n in range(40)], N + 39),
        ([6 * N], [6 * N], [[range(0, 6 * N, 2)], [range(3 * N)]], 9 * N // 2),
        ([8 * N], [N, 8], [[range(N), range(3)], [range(N), range(2, 5)]], 5 * N),
        (
            [N],
            [2**15, 2**15],
            [[range(i, i + 30000), range(j, j + 30000)] for i in range(3) for j in range(3)],
            30002**2,
        ),
    ],
)
def test_the_minimum_is_exact_on_long_axes(shape, view, windows, elements):
    assert sum_of_slices(shape, view, windows).tilings().minimum_bytes == 4 * elements


@pytest.mark.parametrize("seed", range(40))
def test_the_minimum_without_listing_equals_a_painted_array(seed, monkeypatch):
    monkeypatch.setattr(minimum, "MAX_ENUMERATION", 12)
    rng = random.Random(seed)
    shape, view = rng.choices([(720,), (24, 30), (20, 36)], k=2)
    lengths, painted, windows = [rng.randint(1, n // 4) for n in view], np.zeros(view, bool), []
    for _ in range(rng.randint(2, 4)):
        steps = [(rng.randrange(n // 4), rng.randint(1, 3)) for n in view]
        windows.append([range(a, a + n * k, k) for (a, k), n in zip(steps, lengths, strict=True)])
        painted[np.ix_(*windows[-1])] = True
    assert sum_of_slices(shape, view, windows).tilings().minimum_bytes == 4 * painted.sum()


def test_a_gather_needs_a_row_for_each_index():
    assert corpus("embedding_gather.hlo").tilings().minimum_bytes == 4 * (33 * 24 + 33 + 11 * 24)


def test_whole_rows_are_read_and_held_once():
    tilings = centred((16, 64)).tilings()
    whole, half = tilings.at((4, 64)), tilings.at((4, 32))
    assert (whole.bytes_read, half.bytes_read) == (4096, 3 * 4096)
    assert whole.peak_bytes == 3 * 4 * 64 * 4  # x, the broadcast and the result
    assert half.peak_bytes == 4 * (4 * 64 + 4 * 32 + 4 + 1)  # both boxes of x, the sums and a zero


def test_groups_that_tiles_hold_whole_are_read_once():
    analysis = analyze(
        "x = f32[64] parameter(0)",
        "zero = f32[] constant(0)",
        "groups = f32[8,8] reshape(x)",
        "sums = f32[8] reduce(groups, zero), dimensions={1}, to_apply=sum",
        "wide = f32[8,8] broadcast(sums), dimensions={0}",
        "flat = f32[64] reshape(wide)",
        "y = f32[64] divide(x, flat)",
    )
    for tiling in analysis.tilings():
        counted = counted_bytes(analysis, tiling.sizes)
        if analysis.reductions:  # that count reads every box again in each step of every loop
            assert tiling.minimum_bytes <= tiling.bytes_read <= counted
        else:
            assert tiling.bytes_read == counted
    assert analysis.tilings().at([16]).bytes_read == 256


def test_peak_and_largest():
    tiling = matmul([100], [60], 16).tilings().at((8, 20))
    assert (tiling.peak_bytes, tiling.largest.name) == (4 * (8 * 16 + 16 * 20 + 8 * 20), "b")


def test_padding_counts_edges_and_powers_of_two():
    analysis = applied("negate(x)", (10, 24))
    assert analysis.tilings().at((4, 24)).padding == pytest.approx(1 - 10 / 12)
    padded = analysis.tilings("triton").at((4, 24))
    assert padded.padding == pytest.approx(1 - 10 * 24 / (12 * 32))
    assert padded.peak_bytes == 2 * 4 * 32 * 4


@pytest.mark.parametrize(
    ("build", "sizes", "run"),
    [
        (lambda: applied("negate(x)", (8, 6, 4)), (2, 3, 4), 48),
        (lambda: applied("negate(x)", (8, 6, 4)), (8, 6, 4), 768),
        (lambda: transposed((32, 64), (1, 0)), (2, 16), 8),
        (lambda: applied("slice(x), slice={[0:64:2]}", (64,), (32,)), (16,), 4),
        (lambda: analyze("x = f32[8,6]{0,1} parameter(0)", "y = f32[8,6] copy(x)"), (2, 6), 8),
    ],
)
def test_run_length(build, sizes, run):
    assert build().tilings().at(sizes).run_bytes == run


def test_a_bare_map_with_a_mask_that_is_no_box():
    m = symtile.IndexingMap.parse(
        "(d0, d1) -> (d0, d1), domain: d0 in [0, 9], d1 in [0, 9], d0 - d1 in [0, 9]"
    )
    analysis = from_map(m).analyze()
    tilings = analysis.tilings()
    for sizes in [(1, 1), (3, 4), (5, 5), (10, 2)]:
        assert tilings.at(sizes).bytes_read == counted_bytes(analysis, sizes)
        assert substituted(tilings.traffic, sizes) == counted_bytes(analysis, sizes)


def test_figures_need_valid_sizes():
    with pytest.raises(symtile.TilingError, match="invalid for %y"):
        applied("reshape(x)", (8, 6), (48,)).tilings().at([4])
