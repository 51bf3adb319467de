"""The estimates of a compiled module's steps."""

from pathlib import Path

import pytest

import symtile
from benchmarks.xla_picks import comparisons
from symtile.dumps.costs import step_costs
from tests.dumps.modules import LOOPS, block_level, config, matmul

H100 = symtile.DEVICES["h100"]
COMPILED = Path(__file__).parents[2] / "examples" / "attention_h100.hlo"


def costs_of(text):
    return step_costs(symtile.load_hlo(text).computation, H100)


def test_xlas_picks_for_an_h100_are_accepted_and_near_our_best():
    found = list(comparisons(COMPILED, "h100"))
    assert sorted(x.cost.pick for x in found) == [
        ((1, 1, 64, 128, 64), 4, 1),
        ((1, 1, 64, 128, 64), 4, 3),
        ((1, 16, 1, 1024, 1024), 8, 1),
    ]
    assert all(x.is_accepted and 0.99 < x.ratio < 2 for x in found)


def test_fusions_with_other_tile_sizes_are_not_equal():
    text = LOOPS.replace(block_level([2, 1024]), block_level([4, 1024]), 1)
    assert sorted(len(x.instructions) for x in costs_of(text) if x.is_fusion) == [1, 1, 1]


def test_a_pick_is_estimated_at_its_own_warps_and_stages():
    (cost,) = costs_of(matmul(block_level([128, 64], 4, 2), ", " + config(sizes=["32"])))
    picked = cost.picked
    assert (picked.sizes, picked.num_warps, picked.num_stages) == ((128, 64, 32), 4, 2)
    assert cost.floor <= cost.best.seconds <= picked.seconds == cost.seconds


@pytest.mark.parametrize("device", ["h100", "tpu-v5e"])
@pytest.mark.parametrize(
    ("precision", "is_floor"),
    [
        ("", True),
        (", algorithm=dot_tf32_tf32_f32", True),
        (", operand_precision={highest,highest}", False),
        (", algorithm=dot_f32_f32_f32", False),
    ],
)
def test_a_product_that_xla_rounds_is_not_estimated_in_float32(device, precision, is_floor):
    module = symtile.load_hlo(matmul(block_level([64, 64]), precision).replace("bf16", "f32"))
    (cost,) = step_costs(module.computation, symtile.DEVICES[device])
    assert cost.is_floor == is_floor == ("XLA rounds" in cost.note)


GEMM = config(gemm_backend_config={"dot_dimension_numbers": {"lhs_contracting_dimensions": ["0"]}})
IMAGE, FILTER = "bf16[64,56,56,512]{3,2,1,0}", "bf16[256,3,3,512]{3,2,1,0}"
FEATURES = "bf16[64,56,56,256]{3,2,1,0}"
CONVOLUTION_FLOPS = 2 * 64 * 56 * 56 * 256 * 9 * 512


@pytest.mark.parametrize(
    ("target", "operands", "result", "flops"),
    [
        ("__cublas$gemm", ["bf16[8192,2048]", "bf16[8192,4096]"], "bf16[2048,4096]", 2**37),
        ("__cudnn$convForward", [IMAGE, FILTER], FEATURES, CONVOLUTION_FLOPS),
        ("__cudnn$convBackwardInput", [FEATURES, FILTER], IMAGE, CONVOLUTION_FLOPS),
        ("__cudnn$convBackwardFilter", [IMAGE, FEATURES], FILTER, CONVOLUTION_FLOPS),
    ],
)
def test_a_library_call_counts_its_products_and_not_its_workspace(target, operands, result, flops):
    (cost,) = costs_of(f"""
        a = {operands[0]} parameter(0)
        b = {operands[1]} parameter(1)
        c = ({result}, s8[{2**40}]) custom-call(a, b), custom_call_target="{target}", {GEMM}""")
    assert cost.is_floor
    assert cost.seconds == pytest.approx(H100.launch_seconds + flops / H100.matrix_flops)


def test_an_update_in_place_costs_only_its_slice():
    (cost,) = costs_of("""
        stack = f32[1000,1024,1024] parameter(0)
        layer = f32[1,1024,1024] parameter(1)
        i = s32[] parameter(2)
        y = f32[1000,1024,1024] dynamic-update-slice(stack, layer, i, i, i)""")
    copying = 2 * 4 * 2**20 / H100.memory_bandwidth
    assert cost.floor == pytest.approx(H100.launch_seconds + copying)
    assert cost.best.seconds < 5 * cost.floor
