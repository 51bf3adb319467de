"""Rankings for devices: what they promise, and the advice that an expert would expect."""

import itertools
import math

import numpy as np
import pytest

import symtile
from symtile.tuning.devices.search import Options
from tests.program.checks import CORPUS, CORPUS_FILES, assert_close, stored_arrays
from tests.tuning.devices import programs
from tests.tuning.devices.programs import analysis_of, jax, jnp


def matmul(m=4096, n=4096, k=4096, **options):
    return analysis_of(jnp.matmul, (m, k), (k, n), **options)


@pytest.mark.parametrize("device", symtile.DEVICES)
def test_a_ranking_is_in_order_and_agrees_with_at_and_check(device):
    analysis = analysis_of(programs.causal_attention, *[(2, 1024, 8, 128)] * 3)
    tilings = analysis.tilings(device)
    best = tilings.best(5)
    assert [next(tilings).sizes for _ in best] == [x.sizes for x in best]
    assert len({x.sizes for x in best}) == 5
    assert [x.seconds for x in best] == sorted(x.seconds for x in best)
    for tiling in best:
        again = tilings.at(tiling.sizes)
        assert again.summary() == tiling.summary()
        assert again.seconds == pytest.approx(tiling.seconds)
        assert analysis.check(tiling.sizes, device, num_warps=tiling.num_warps)
        assert tiling.seconds >= tiling.flops / tiling.device.matrix_flops / 1.1
        assert tiling.memory_bytes >= 4 * 2 * 1024 * 8 * 128 * 2


@pytest.mark.parametrize("file", [x for x in CORPUS_FILES if "while_sort" not in x])
def test_the_best_kernel_of_each_program_is_right(file):
    program = symtile.load_hlo(CORPUS / file)
    args, expected = stored_arrays(file)
    for number, wanted in enumerate(expected):
        (best,) = program.analyze(number).tilings("h100").best(1)
        assert_close(best.kernel().run(*args)[0], wanted, 2e-2)


@pytest.mark.parametrize("device", ["a100", "h100"])
def test_a_large_matmul_gets_the_tiles_that_libraries_use(device):
    analysis = analysis_of(lambda x, w, b: jax.nn.gelu(x @ w + b), *[(4096, 4096)] * 2, (4096,))
    best = analysis.tilings(device).best(3)
    for tiling in best:
        assert sorted(tiling.sizes[:2]) in ([128, 128], [128, 256])
        assert tiling.sizes[2] in (32, 64) and tiling.num_stages >= 3
    assert 0.5 < 2 * 4096**3 / best[0].seconds / best[0].device.matrix_flops < 0.95
    assert analysis.check((128, 128, 64), device, num_warps=4, num_stages=3)


def test_a_tile_across_rolled_groups_has_a_template_of_its_own():
    program = symtile.load_hlo("""
        x = f32[16,64] parameter(0)
        b = f32[16,4,64] broadcast(x), dimensions={0,2}
        r = f32[64,64] reshape(b)
        y = f32[60,64] slice(r), slice={[2:62], [0:64]}""")
    templates = program.analyze().tilings("h100").templates
    within, across = templates.template_sizes(np.array([[2, 64], [4, 64]]))[:, 0]
    assert (within, across) == (2, 4)  # the groups of 4 start at 2, so a tile of 4 reads two rows


def test_a_few_rows_fill_the_device_and_wait_for_memory():
    (best,) = matmul(m=16, n=8192, k=8192).tilings("h100").best(1)
    assert best.programs >= 128 and best.bound == "memory bandwidth"


def test_a_transpose_gets_small_tiles_of_whole_lines():
    for tiling in analysis_of(jnp.transpose, (8192, 8192)).tilings("h100").best(2):
        assert min(tiling.sizes) >= 64 and math.prod(tiling.sizes) <= 128 * 128


def test_a_row_is_read_once_if_it_fits_and_else_in_steps():
    short, long = (
        analysis_of(programs.layer_norm, (4096, n), (n,), dtype="float32")
        .tilings("h100")
        .best(1)[0]
        for n in (3000, 400_000)
    )
    assert short.sizes[1:] == (3000,) * 3 and short.memory_bytes < 2.01 * 4096 * 3000 * 4
    assert max(long.sizes) < 400_000 and long.memory_bytes > 3 * 4096 * 400_000 * 4


def test_a_causal_mask_nearly_halves_the_time():
    full, causal = (
        analysis_of(f, *[(4, 8192, 16, 64)] * 3).tilings("h100").best(1)[0]
        for f in (programs.attention, programs.causal_attention)
    )
    assert 0.5 < causal.seconds / full.seconds < 0.65


def test_a_tile_of_merged_heads_is_one_head():
    (best,) = (
        analysis_of(programs.merged_attention, *[(2, 2048, 12, 80)] * 3).tilings("h100").best(1)
    )
    assert best.sizes[2] == 80


def test_loads_that_are_no_boxes_are_allowed_and_named():
    gather = analysis_of(lambda table, i: table[i], (50_000, 768), ((4096,), "int32"))
    heads = analysis_of(lambda x: x.transpose(1, 0, 2).reshape(1024, 960), (12, 1024, 80))
    for analysis, sizes, why in [(gather, (16, 256), "several offsets"), (heads, (32, 64), "80")]:
        verdict = analysis.check(sizes, "h100")
        assert verdict and not analysis.check(sizes) and not analysis.check(sizes, "triton")
        assert "is no box" in str(verdict) and why in str(verdict)


def test_loops_that_are_not_cut_get_the_same_steps():
    cut, whole = (
        next(matmul(1024, 2048, 512, reductions=x).tilings("a100")) for x in (True, False)
    )
    assert (whole.sizes, whole.seconds) == (cut.sizes[:2], cut.seconds)
    assert str(whole.kernel()) == str(cut.kernel())
    assert whole.tilings.at(whole.sizes).seconds == whole.seconds


def test_the_source_has_the_warps_and_stages():
    source = (
        matmul()
        .tilings("h100")
        .at((64, 64, 64), num_warps=8, num_stages=5)
        .kernel()
        .source("triton")
    )
    assert "NUM_WARPS = 8\nNUM_STAGES = 5\n" in source


def test_an_overflow_names_its_cause_and_what_fits():
    analysis, options = matmul(), {"num_warps": 8, "num_stages": 4}
    verdict = analysis.check((128, 256, 128), "h100", **options)
    assert not verdict and verdict.instruction.opcode == "parameter"
    assert "393,216 bytes of shared memory, and has 232,448" in verdict.cause
    assert verdict.nearest[0] == (128, 256, 64) and "keep the sizes with 2 stages" in verdict.fix
    assert all(analysis.check(sizes, "h100", **options) for sizes in verdict.nearest)
    spilling = analysis.check((128, 256, 32), "h100", num_warps=4)
    assert "spills" in spilling.cause and "8 warps" in spilling.fix
    with pytest.raises(symtile.TilingError, match="do not fit the h100"):
        spilling.require()


def test_requirements_memory_and_other_targets_apply():
    analysis = matmul(3000, 3000, 1024)
    assert {x.sizes[0] % 48 for x in analysis.tilings("h100", require="48 divides t0").best(9)} == {
        0
    }
    assert max(x.shared_bytes for x in analysis.tilings("h100", "48KiB").best(9)) <= 48 * 1024
    assert all(analysis.check(x.sizes, "tma") for x in analysis.tilings(["h100", "tma"]).best(9))
    assert "48 divides t0" in analysis.check((64, 64, 64), "h100", require="48 divides t0").cause
    clash = analysis.tilings("h100", require=["t0 <= 4", "8 divides t0"])
    assert list(clash) == [] and set(map(str, clash.conflict())) == {"t0 <= 4", "8 divides t0"}
    (clause,) = analysis.tilings("h100", require=["t0 == 1024", "t1 == 1024"]).conflict()
    assert "even at (1024, 1024" in clause.why


def test_a_program_with_no_kernel_says_which_instruction():
    analysis = analysis_of(lambda x: jnp.sort(x) * 2, (64, 64))
    (clause,) = analysis.tilings("h100").conflict()
    assert "sort" in clause.why and "materialize" in clause.fix
    assert "materialize" in analysis.check((8, 8), "h100").fix
    with pytest.raises(symtile.UnsupportedError, match="sort"):
        analysis.tilings("h100").at((8, 8))


@pytest.mark.parametrize("device", symtile.DEVICES)
@pytest.mark.parametrize("shape", [(), (1,), (0, 8), (2, 2), (3,) * 12, (1 << 20, 1 << 10)])
def test_odd_shapes_have_a_tiling(device, shape):
    for function in (jnp.transpose, jnp.sum):
        (best,) = analysis_of(function, shape, dtype="float32").tilings(device).best(1)
        assert best.device.launch_seconds <= best.seconds < 10 and str(best)


def test_the_sampled_search_is_near_the_best_of_all_sizes():
    analysis = analysis_of(programs.convolution, (8, 28, 28, 64), (3, 3, 64, 64))
    tilings = analysis.tilings("h100")
    every = np.array(list(itertools.product(*tilings.model.size_choices(tilings.templates))))
    every = every[every[:, :4].prod(axis=1) <= 1 << 16]
    best = min(x.seconds for x in tilings.search.candidates(every, Options()) if not x.overflow)
    assert next(tilings).seconds <= 1.02 * best


def test_a_device_of_your_own():
    h100 = symtile.DEVICES["h100"]
    slow = h100.replace(name="slow", memory_bandwidth=1e12)
    analysis = analysis_of(jnp.exp, (8192, 8192))
    assert 2.5 < next(analysis.tilings(slow)).seconds / next(analysis.tilings(h100)).seconds < 3.4
    assert "fitted" in h100.calibration and "borrowed from the h100" in slow.calibration


def with_constants(name, **constants):
    device = symtile.DEVICES[name]
    return device.replace(constants=device.constants._replace(**constants))


def test_a_figure_may_be_a_numpy_number():
    own = symtile.DEVICES["h100"].replace(cores=np.int64(132))
    analysis = matmul(512, 512, 512)
    assert next(analysis.tilings(own)).seconds == next(analysis.tilings("h100")).seconds


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a.tilings("h200"), "no target named 'h200'.*\n.*h100"),
        (lambda a: a.tilings(["h100", "a100"]), "one device"),
        (lambda a: a.tilings("h100").at((8, 8)), "3 entries"),
        (lambda a: a.tilings("h100").at((8, 8, 8), num_warps=3), "power of two up to 32"),
        (lambda a: a.tilings("h100").at((8, 8, 8), num_stages=0), "at least 1"),
        (lambda a: a.tilings("h100").at((8, 8, 8), num_stages=99), "at most 16"),
        (lambda a: a.check((8, 8, 8), "h100", num_warps="4"), "an integer"),
        (lambda a: a.check((8, 8, 8), "triton", num_warps=4), "name the GPU"),
        (lambda a: next(a.tilings("h100")).to_pallas(), "for TPUs"),
        (lambda a: symtile.DEVICES["h100"].replace(sms=4), "no figure named 'sms'"),
        (lambda a: symtile.DEVICES["h100"].replace(cores=0), "cores must be a positive"),
        (lambda a: symtile.DEVICES["h100"].replace(threads_per_warp=7), "32 or 64"),
        (lambda a: symtile.DEVICES["a100"].replace(shared_bytes=2**20), "shared_bytes_per_core"),
        (lambda a: symtile.DEVICES["a100"].replace(registers_per_core=64), "hold one warp"),
        (lambda a: with_constants("h100", memory_share=-1), "memory_share must be a positive"),
        (lambda a: with_constants("tpu-v5e", overlap="3"), "overlap must be float"),
        (lambda a: symtile.DEVICES["h100"].replace(cores="4"), "cores must be int"),
        (lambda a: symtile.DEVICES["h100"].replace(architecture="sm_70"), "sm_80"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(symtile.SymtileError, match=message):
        call(matmul(64, 64, 64))


def test_a_ranking_that_was_interrupted_goes_on(monkeypatch):
    analysis = analysis_of(jnp.matmul, (1024, 512), (512, 2048))
    expected = [x.sizes for x in analysis.tilings("h100").best(5)]
    tilings = analysis.tilings("h100")
    tilings.best(2)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("symtile.tuning.devices.confirming.confirmed", interrupt)
        tilings.best(5)
    assert [x.sizes for x in tilings.best(5)] == expected
