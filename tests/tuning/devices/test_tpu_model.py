"""The TPU's model, against the calls that are emitted and against figures worked out by hand."""

import itertools
import math

import numpy as np
import pytest

import symtile
from symtile.errors import ArgumentError
from symtile.tuning import DEVICES
from symtile.tuning.devices.family import KernelFamily
from tests.tuning.devices.programs import analysis_of, causal_attention, convolution, jax, jnp

pytest.importorskip("jax.experimental.pallas")

from jax.experimental.pallas import tpu as pltpu
from jax.extend.core import jaxpr_as_fun

from tests.backends import pallas_runs
from tests.tuning.devices import tpu_runs

MIB = 1 << 20


def matmul(m, n, k, device="tpu-v5e", dtype="bfloat16", **options):
    return analysis_of(jnp.matmul, (m, k), (k, n), dtype=dtype).tilings(device, **options)


@pytest.mark.skipif(not hasattr(pltpu, "get_tpu_info_for_chip"), reason="JAX is too old")
@pytest.mark.parametrize("chip", ["v5e", "v5p", "v6e"])
def test_a_record_has_the_figures_that_jax_has(chip):
    tpu = DEVICES[f"tpu-{chip}"]
    core = pltpu.get_tpu_info_for_chip(pltpu.ChipVersion(chip), 1)
    assert tpu.cores == pltpu.ChipVersion(chip).num_physical_tensor_cores_per_chip
    assert tpu.matrix_flops == tpu.cores * core.bf16_ops_per_second
    assert tpu.memory_bandwidth == tpu.cores * core.mem_bw_bytes_per_second
    assert (tpu.vmem_bytes, tpu.mxu_size) == (core.vmem_capacity_bytes, core.mxu_column_size)
    assert "not fitted" in tpu.calibration


@pytest.mark.parametrize("seed", range(22))
def test_blocks_and_scratch_are_those_of_the_traced_call(seed):
    # A vector that the emitter sees as a row may be predicted to take a few lanes more.
    assert max(tpu_runs.check_program(seed, exports=seed % 2 == 0)) <= 4 << 10


def test_memory_is_itemised_by_instruction():
    (use,) = matmul(4096, 4096, 4096).at((1024, 512, 256)).memory
    assert [(x.value.name.partition(".")[0], x.what, x.amount / MIB) for x in use.items] == [
        ("dot_general", "two buffers of an output block", 2),
        ("dot_general", "an accumulator in scratch", 2),
        ("dot_general", "a live tile", 2),
        ("a", "two buffers of an input block", 1),
        ("b", "two buffers of an input block", 0.5),
    ]


@pytest.mark.parametrize(
    "sizes", [(128, 256, 512), (256, 128, 128), (128, 512, 512), (8, 256, 512)]
)
def test_bytes_are_those_of_the_blocks_whose_index_changes(sizes):
    tiling = matmul(512, 512, 512, dtype="float32").at(sizes)
    kernel = tiling.kernel()
    mapping = tpu_runs.traced_call(kernel, kernel.source("pallas")).params["grid_mapping"]
    points, moved = np.indices(mapping.grid, np.int32).reshape(len(mapping.grid), -1), 0
    for block in mapping.block_mappings:
        indices = jax.vmap(jaxpr_as_fun(block.index_map_jaxpr))(*points)
        changes = len(list(itertools.groupby(np.stack(indices, 1).tolist())))
        moved += changes * math.prod(n.block_size for n in block.block_shape) * 4
    assert tiling.memory_bytes == moved


def test_a_large_block_of_weights_stays_while_the_rows_move():
    kernel = matmul(32, 512, 256, dtype="float32").at((8, 256, 256)).kernel()
    source = kernel.source("pallas")
    assert tpu_runs.traced_call(kernel, source).params["grid_mapping"].grid == (2, 4)
    rng = np.random.default_rng(0)
    x, w = rng.random((32, 256), np.float32), rng.random((256, 512), np.float32)
    pallas_runs.assert_source_matches(source, (x, w), [x @ w], 1e-5)


@pytest.mark.parametrize(
    ("shape", "sizes", "bound"),
    [
        ((4096, 4096, 4096), (1024, 1024, 1024), "MXU"),
        ((16, 4096, 4096), (16, 1024, 1024), "memory bandwidth"),
        ((4096, 4096, 4096), (128, 128, 128), "DMA latency"),
    ],
)
def test_the_bound_is_named(shape, sizes, bound):
    tiling = matmul(*shape).at(sizes)
    assert tiling.bound == bound
    assert tiling.limits[bound] < tiling.seconds < sum(tiling.limits.values())


def test_the_mxu_is_charged_for_its_padding_and_its_passes():
    def seconds(k, device, **options):
        return matmul(4096, 4096, k, device, **options).at((1024, 1024, k)).limits["MXU"]

    assert seconds(64, "tpu-v5e") == seconds(128, "tpu-v5e") == seconds(256, "tpu-v5e") / 2
    assert seconds(128, "tpu-v6e") == seconds(256, "tpu-v6e")
    assert seconds(256, "tpu-v6e", dtype="float32") == pytest.approx(6 * seconds(256, "tpu-v6e"))


def test_two_cores_share_only_a_parallel_axis():
    one, two = (matmul(1024, 1024, 8192, "tpu-v5p").at((m, 1024, 1024)) for m in (1024, 512))
    assert one.limits["MXU"] == pytest.approx(2 * two.limits["MXU"])


def test_skipped_steps_cost_only_their_overhead():
    analysis = analysis_of(causal_attention, *[(1, 4096, 8, 128)] * 3)
    tiling = analysis.tilings("tpu-v5e").at((1, 512, 8, 128, 512, 128))
    taken = 8 * 9 // 2
    products = taken * 2 * 8 * 512 * 512 * 128
    assert tiling.limits["MXU"] == pytest.approx(2 * products / 197e12 / 0.95, rel=0.02)
    assert tiling.limits["grid steps"] == pytest.approx(64 * (0.2e-6 + 4 * 0.03e-6))


def test_a_reshape_of_the_output_is_charged_as_a_copy():
    tilings = analysis_of(jnp.negative, (4096, 12, 256)).tilings("tpu-v5e")
    assert tilings.at((256, 12, 256)).limits["copies outside the kernel"] == 0
    assert tilings.at((256, 3, 256)).limits["copies outside the kernel"] > 50e-6


def test_sizes_divide_their_axes_and_need_not_be_powers_of_two():
    best = matmul(1536, 11008, 2304).best(5)
    assert all(1536 % x.sizes[0] == 2304 % x.sizes[2] == 0 for x in best)
    taps = analysis_of(convolution, (8, 56, 56, 128), (3, 3, 128, 128)).tilings("tpu-v5e")
    assert next(taps).sizes[4:6] == (1, 1)


@pytest.mark.parametrize(("heads", "groups", "width"), [(32, 8, 128), (12, 12, 64)])
def test_one_head_at_a_time_is_tried(heads, groups, width):
    def attention(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    shapes = [(1, 4096, n, width) for n in (heads, groups, groups)]
    tilings = analysis_of(attention, *shapes).tilings("tpu-v5e")
    by_hand = tilings.at((1, 1024, 1, width, 1024, width))
    assert next(tilings).seconds <= 1.1 * by_hand.seconds


@pytest.mark.parametrize("step", [256, 512, 896, 1024])  # only 896 divides the sum
def test_a_masked_last_step_has_the_memory_of_its_own_kernel(step):
    tilings, sizes = matmul(32, 4608, 6272), (32, 2304, step)
    own_body = KernelFamily(tilings.templates.at(sizes), np.array([sizes]))
    (use,) = tilings.model.estimate(own_body, None, None).memory
    assert tilings.at(sizes).vmem_bytes == use.amount


@pytest.mark.parametrize("memory", [256 << 10, 4 * MIB])
def test_a_limit_on_memory_is_kept(memory):
    best = matmul(4096, 4096, 4096, memory=memory).best(3)
    assert len(best) == 3
    assert all(x.vmem_bytes <= memory for x in best)


def test_a_gather_that_only_the_emitter_sees_is_found():
    def merged(x):
        return x.swapaxes(1, 2).reshape(8, 1024, 960)

    tilings = analysis_of(merged, (8, 12, 1024, 80)).tilings("tpu-v5e")
    verdict = tilings.check((4, 1024, 512))
    assert "bytes of VMEM" in verdict.cause
    assert [tilings.at(sizes).fits for sizes in verdict.nearest] == [True, True]
    seconds = [x.seconds for x in tilings.best(6)]
    assert seconds == sorted(seconds)
    assert seconds == [tilings.at(x.sizes).seconds for x in tilings.best(6)]


def test_a_narrow_table_is_gathered_by_its_rows_and_not_flattened():
    analysis = analysis_of(lambda table, ids: table[ids], (900, 3), ((5, 1500), "int32"))
    assert "table.reshape" not in next(analysis.tilings("tpu-v5p")).kernel().source("pallas")


def test_an_output_tile_that_no_tpu_takes_is_refused():
    verdict = matmul(1000, 1000, 1000).check((128, 100, 128))
    assert "multiples of 8 and 128" in verdict.cause
    assert all(n % 128 == 0 or n == 1000 for _, n, _ in verdict.nearest)


@pytest.mark.parametrize("option", ["num_warps", "num_stages"])
def test_warps_and_stages_are_refused(option):
    with pytest.raises(ArgumentError, match=f"tpu-v5e has no {option[4:]}"):
        matmul(512, 512, 512).at((128, 128, 128), **{option: 2})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = f64[4] parameter(0)\ny = f64[4] negate(x)", "no f64 elements"),
        ("x = s8[3000000000] parameter(0)\ny = s8[3000000000] negate(x)", "32 bits"),
    ],
)
def test_a_program_with_no_kernel_has_no_tilings(text, cause):
    (clause,) = symtile.load_hlo(text).analyze().tilings("tpu-v6e").conflict()
    assert cause in clause.why
