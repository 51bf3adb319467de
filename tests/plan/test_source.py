"""A plan's Triton and Pallas modules give what the plan gives, bit for bit."""

import re

import numpy as np
import pytest

import symtile
from symtile import IndexingMap, Packed, UnsupportedError
from symtile.program.plan_program import plan_program
from tests.backends.emitted import assert_passes_ruff
from tests.plan import random_plans
from tests.plan.support import assert_same

REAL_SIZES = {
    "transpose": lambda: symtile.plan_transpose((4096, 1000), (1, 0), "bf16"),
    "pack": lambda: symtile.plan_pack((1000, 777), (16, 8), "c16", padding_value=1j),
    "layout": lambda: symtile.plan_layout((999, 4000), "bf16", output_layout="{0,1:T(8,128)(2,1)}"),
    "int4": lambda: symtile.plan_transpose((4096, 11008), (1, 0), Packed(4)),
}


@pytest.fixture
def triton_runs():
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    from tests.backends import triton_runs

    return triton_runs


@pytest.mark.usefixtures("triton_runs")
def test_random_plans_under_tritons_interpreter():
    assert_passes_ruff([random_plans.check_seed("triton", seed) for seed in range(60)])


@pytest.mark.parametrize("seed", range(12))
def test_random_plans_under_the_tpu_interpreter(seed):
    pytest.importorskip("jax")
    random_plans.check_seed("pallas", seed)


@pytest.mark.parametrize("name", ["transpose", "layout", "int4"])
def test_real_sizes_export_for_a_tpu(name):
    jax = pytest.importorskip("jax")
    from tests.backends import pallas_runs

    plan = REAL_SIZES[name]()
    x = jax.ShapeDtypeStruct(random_plans.input_shape(plan), plan.input_storage.dtype)
    run = jax.jit(pallas_runs.run_of(plan.source("pallas")))
    with jax.sharding.use_abstract_mesh(pallas_runs.TPU):
        assert "tpu_custom_call" in jax.export.export(run, platforms=["tpu"])(x).mlir_module()


@pytest.mark.parametrize("seed", range(40))
def test_a_plans_program_and_its_kernel_give_the_plans_bytes(seed):
    rng = np.random.default_rng(seed)
    plan = random_plans.random_plan(rng)
    x, runtime = random_plans.random_arguments(plan, rng)
    program = plan_program(plan, 64)
    words = x.reshape(-1).view(program.inputs[0].dtype).reshape(program.inputs[0].shape)
    kernel = program.analyze().kernel([3] * program.outputs[0].rank)
    for run in (program.run, kernel.run):
        assert run(words, *runtime)[0].tobytes() == plan(x, runtime=runtime).tobytes()


@pytest.mark.parametrize("name", REAL_SIZES)
def test_real_sizes_compile(triton_runs, name):
    plan = REAL_SIZES[name]()
    x = np.broadcast_to(np.zeros((), plan.input_storage.dtype), random_plans.input_shape(plan))
    (kernel,) = triton_runs.compiled(plan.source("triton"), x, target="sm_80")
    assert "st.global" in kernel.asm["ptx"]


@pytest.mark.parametrize(
    ("shape", "perm", "dtype", "contiguous"),
    [
        ((4096, 1000), (1, 0), "f32", (0, 1)),
        ((256, 96, 512), (2, 1, 0), "bf16", (0, 2)),
        ((300, 200, 9, 500), (3, 0, 2, 1), "f64", (0, 3)),
    ],
)
def test_default_tiles_load_and_store_whole_cache_lines(shape, perm, dtype, contiguous):
    plan = symtile.plan_transpose(shape, perm, dtype)
    sizes = re.search(r"in tiles of \((.*)\)", plan.source("triton"))[1].split(", ")
    assert all(int(sizes[axis]) * plan.input_storage.bits >= 1024 for axis in contiguous)


def test_run_refuses_what_the_plan_refuses(triton_runs):
    import torch

    m = IndexingMap.parse("(i){r} -> (i + r), domain: i in [0, 3], r in [0, 2]")
    with triton_runs.imported(symtile.lower(m, (6,), "f32").source("triton")) as module:
        with pytest.raises(ValueError, match=r"r must be in \[0, 2\], not 3"):
            module.run(torch.zeros(6), 3)
        for wrong in (torch.zeros(7), torch.zeros(6, dtype=torch.int32)):
            with pytest.raises(ValueError, match=r"expected torch.float32 \(6,\)"):
                module.run(wrong, 0)


@pytest.mark.parametrize("perm", [(1, 0), (2, 0, 1)])
@pytest.mark.parametrize("options", [{}, {"input_strides": (-80, 16)}, {"output_tiling": (2, 4)}])
def test_ef57(triton_runs, perm, options):
    plan = symtile.plan_transpose((3, 5), perm, "f64", transformation="ef57", **options)
    x = np.resize(
        [np.pi, -0.0, np.inf, 1e300, 1e-40, -1 / 3, 1e9 + 1], random_plans.input_shape(plan)
    )
    (y,) = triton_runs.interpreted(plan.source("triton"), x)
    assert_same(y, plan(x))


@pytest.mark.parametrize(
    ("dtype", "out_dtype"), [("f32", "bf16"), ("f16", "f32"), (Packed(4), "int8")], ids=str
)
def test_casts(triton_runs, dtype, out_dtype):
    plan = symtile.plan_transpose((6, 10), (1, 0), dtype, out_dtype=out_dtype)
    x = (np.arange(plan.input_size) * 7.1).astype(plan.input_storage.dtype)
    x = x.reshape(random_plans.input_shape(plan))
    (y,) = triton_runs.interpreted(plan.source("triton"), x)
    assert y.tobytes() == plan(x).tobytes()


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
@pytest.mark.parametrize("elements", ["c16", Packed(4, row_aligned=True)])
def test_empty_arrays(triton_runs, shape, elements):
    plan = symtile.plan_transpose(shape, (1, 0), elements)
    random_plans.check(plan, "triton", np.random.default_rng(0))


@pytest.mark.parametrize(
    ("dtype", "options", "cause"),
    [
        ("f64", {"transformation": "ef57", "input_strides": (25, 8)}, "ef57"),
        (object, {}, "host"),
        ("V0", {}, "no bytes"),
    ],
)
def test_refusals(dtype, options, cause):
    with pytest.raises(UnsupportedError, match=cause):
        symtile.plan_transpose((2, 3), (1, 0), dtype, **options).source("triton")


def test_what_a_tpu_lacks_is_refused():
    with pytest.raises(UnsupportedError, match=r"(?s)packed1.*no u1 elements"):
        symtile.plan_transpose((8, 8), (1, 0), Packed(1)).source("pallas")
    with pytest.raises(UnsupportedError, match="a TPU lacks"):
        symtile.plan_transpose((8, 8), (1, 0), "f64", transformation="ef57").source("pallas")


def test_bad_arguments():
    plan = symtile.plan_transpose((2, 3), (1, 0), "f32")
    for arguments in (["cuda"], ["triton", (4,)], ["triton", (0, 4)]):
        with pytest.raises(symtile.ArgumentError):
            plan.source(*arguments)
