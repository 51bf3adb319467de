"""The model of a GPU's memory says what Triton's compiler does."""

import random

import numpy as np
import pytest

jax = pytest.importorskip("jax")
pytest.importorskip("torch")
pytest.importorskip("triton")

import jax.numpy as jnp

import symtile
from benchmarks.gpu_memory import TOLERANCE, Trial, measure
from benchmarks.gpu_resources import causal_attention
from benchmarks.gpu_samples import BF16, F32, KINDS, S8, of, sample_config, sample_program

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")

KIB = 1024
SQUARE = (4096, 4096)


def tilings_of(function, args, device):
    return symtile.from_jax(function, *args).analyze(reductions=True).tilings(device)


def gelu_layer(x, w, bias):
    return jax.nn.gelu(x @ w.astype(x.dtype) + bias)


LAYER = gelu_layer, of(BF16, SQUARE, SQUARE, (4096,))
ODD_LAYER = gelu_layer, of(BF16, (4096, 4095), (4095, 4096), (4096,))
INT8_LAYER = gelu_layer, [*of(BF16, SQUARE), *of(S8, SQUARE), *of(BF16, (4096,))]
ATTENTION = causal_attention, of(BF16, *[(2, 1024, 16, 64)] * 3)
TRANSPOSE = jnp.transpose, of(F32, SQUARE)

CONFIGS = [
    (LAYER, "h100", (128, 128, 64), 4, 3, 96 * KIB),  # a buffer for each stage
    (LAYER, "a100", (128, 128, 64), 4, 3, 64 * KIB),  # and here for each but one
    (LAYER, "h100", (32, 64, 64), 4, 3, 24 * KIB),  # too few rows for a group of warps
    (LAYER, "b200", (128, 64, 64), 4, 3, 72 * KIB + 16),
    (LAYER, "mi300x", (64, 64, 64), 4, 2, 16 * KIB),
    (ODD_LAYER, "h100", (64, 64, 32), 4, 4, 20 * KIB),  # rows of 4,095 are not pipelined
    (INT8_LAYER, "h100", (64, 64, 64), 4, 3, 40 * KIB),  # widened weights are stored again
    (ATTENTION, "h100", (1, 64, 1, 64, 64, 64), 4, 2, 40 * KIB),  # the queries stay
    (TRANSPOSE, "a100", (64, 64), 4, 1, 16 * KIB),
]


@pytest.mark.parametrize(("program", "device", "sizes", "warps", "stages", "shared"), CONFIGS)
def test_shared_memory_is_the_compilers(program, device, sizes, warps, stages, shared, tmp_path):
    tiling = tilings_of(*program, device).at(sizes, num_warps=warps, num_stages=stages)
    measured = measure(tiling, tmp_path)
    assert tiling.shared_bytes == measured.shared_bytes == shared
    assert tiling.fits and not measured.spilled_bytes
    assert 0.4 < tiling.registers / measured.registers < 1.6


RARE_CONFIGS = {
    "a norm's row lays the operand out": (15, 15, "h100", (256, 64, 128, 8), 4, 3),
    "and has it cross in rounds": (13, 32, "h100", (64, 512, 64, 256), 8, 3),
    "unless its tile is small": (10, 83, "h100", (32, 128, 128, 4), 8, 3),
    "scores cross to a bias": (9, 99, "a100", (1, 128, 1, 16, 16, 16), 4, 1),
    "scales are too narrow to copy": (10, 90, "a100", (32, 16, 32), 16, 3),
    "only the scales are loaded ahead": (10, 39, "a100", (32, 16, 64), 16, 2),
    "an operand stays in its warp": (11, 92, "h100", (2, 32, 8, 1, 1, 1, 16), 4, 1),
    "rows of bytes are held in registers": (18, 59, "h100", (16, 64, 64), 2, 2),
    "bytes are transposed at once": (16, 34, "a100", (16, 64, 64), 8, 1),
    "merged lanes need no transpose": (21, 75, "h100", (1, 32, 32, 4, 3, 1, 8), 4, 4),
}


@pytest.mark.parametrize("case", RARE_CONFIGS)
def test_shared_memory_on_rare_ways_to_a_dot(case, tmp_path):
    seed, number, device, sizes, warps, stages = RARE_CONFIGS[case]
    tilings = sample_program(seed, number)[1].tilings(device)
    tiling = tilings.at(tilings.templates.given_sizes(sizes), num_warps=warps, num_stages=stages)
    assert tiling.shared_bytes == measure(tiling, tmp_path).shared_bytes


def test_a_long_epilogue_keeps_the_first_choice_small(tmp_path):
    def layer(x, w, bias):
        return jax.nn.gelu(x @ w + bias, approximate=False)

    tilings = tilings_of(layer, of(BF16, (12608, 768), (768, 3072), (3072,)), "a100")
    assert not tilings.at((128, 128, 64), num_warps=4, num_stages=3).fits  # it spills 10 KB
    assert not measure(tilings.best(1)[0], tmp_path).spilled_bytes


def test_a_dot_of_column_major_arrays(tmp_path):
    program = symtile.load_hlo("""
        x = bf16[1023,512]{0,1} parameter(0)
        w = bf16[512,1024]{0,1} parameter(1)
        y = bf16[1023,1024]{0,1} dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}""")
    tilings = program.analyze(reductions=True).tilings("a100")
    tiling = tilings.at((64, 64, 32), num_warps=4, num_stages=4)
    # The columns of x are not aligned, so it has one buffer and w has three.
    assert tiling.shared_bytes == measure(tiling, tmp_path).shared_bytes == 16 * KIB


@pytest.mark.parametrize("number", range(4, 14))
def test_seeded_kernels(number, tmp_path):
    _, analysis = sample_program(7, number)
    tilings = analysis.tilings(("a100", "h100")[number % 2])
    sizes, warps, stages = sample_config(tilings, random.Random(number))
    tiling = tilings.at(sizes, num_warps=warps, num_stages=stages)
    if not tiling.fits:  # kernels that spill take long to compile
        (tiling,) = tilings.best(1)
    trial = Trial("", tiling, False, measure(tiling, tmp_path))
    error = abs(tiling.shared_bytes - trial.measured.shared_bytes)
    assert trial.fits or trial.spills_by_choice, str(trial)
    assert error <= (0 if trial.measured.has_dot else TOLERANCE), str(trial)


@pytest.mark.parametrize("number", range(len(KINDS)))
def test_figures_do_not_depend_on_what_else_is_estimated(number):
    _, analysis = sample_program(8, number)
    tilings = analysis.tilings(("a100", "h100", "b200", "mi300x")[number % 4])
    for ranked in tilings.best(12)[::4]:
        alone = tilings.at(ranked.sizes, num_warps=ranked.num_warps, num_stages=ranked.num_stages)
        assert [use[:3] for use in alone.memory] == [use[:3] for use in ranked.memory]
        for use in ranked.memory:  # each item is rounded up
            assert 0 <= sum(x.amount for x in use.items) - use.amount <= len(use.items)


def test_an_accumulator_of_256_registers_spills(tmp_path):
    tiling = tilings_of(*LAYER, "h100").at((128, 128, 16), num_warps=2, num_stages=2)
    assert tiling.overflow.kind == "registers"
    assert tiling.overflow.items[0][1:] == ("an accumulator", 256)
    assert measure(tiling, tmp_path).spilled_bytes


def test_an_epilogue_holds_its_tiles_while_they_change_layout(tmp_path):
    def gradient(upstream, w, x):
        return jax.vjp(lambda x: jax.nn.gelu(x, approximate=False), x)[1](upstream @ w.T)[0]

    tilings = tilings_of(gradient, of(BF16, (8192, 768), (3072, 768), (8192, 3072)), "h100")
    assert not tilings.at((128, 128, 64), num_warps=8, num_stages=3).fits
    assert not measure(tilings.best(1)[0], tmp_path).spilled_bytes


def test_tensor_memory_holds_the_result_of_a_dot(tmp_path):
    tiling = tilings_of(*LAYER, "b200").at((128, 128, 32), num_warps=8, num_stages=2)
    kind, amount, capacity, _ = tiling.memory[2]
    assert (kind, amount, capacity) == ("tensor memory", 64 * KIB, 256 * KIB)
    assert measure(tiling, tmp_path).tensor_columns * 128 * 4 == amount


@pytest.mark.parametrize(("device", "compiles"), [("a100", False), ("h100", True)])
def test_sm_80_lacks_one_kind_of_8_bit_float(device, compiles, tmp_path):
    tilings = tilings_of(lambda x: x.astype(np.float32), of(jnp.float8_e4m3fn, (4096,)), device)
    tiling = tilings.at([1024])
    assert tiling.fits == (measure(tiling, tmp_path).shared_bytes is not None) == compiles
