"""`triton_configs` suits `triton.autotune`, and an emitted kernel refuses sizes of another."""

import itertools
import re
from unittest import mock

import numpy as np
import pytest

jax = pytest.importorskip("jax")
torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import jax.numpy as jnp
import triton.language as tl

import symtile
from benchmarks.gpu_compiler import compiled, imported, meta_tensors
from benchmarks.gpu_resources import causal_attention
from tests.backends import triton_runs
from tests.backends.gpu_programs import BF16, F32, layer_norm, of, qkv
from tests.kernel.attention import arguments

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


def tilings_of(function, args):
    return symtile.from_jax(function, *args).analyze().tilings("h100")


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (layer_norm, of(F32, (8192, 768), (768,), (768,))),
        (causal_attention, qkv(2, 1024, 16, 64)),
        (jnp.matmul, of(BF16, (1000, 96), (96, 2000))),
    ],
)
def test_configs_have_one_set_of_names_and_the_emitted_sizes(function, args):
    tilings = tilings_of(function, args)
    configs = tilings.triton_configs(6)
    assert len({tuple(x.kwargs) for x in configs}) == 1
    for config, tiling in zip(configs, tilings.best(6), strict=True):
        source = tiling.kernel().source("triton")
        emitted = {x: int(n) for x, n in re.findall(r"^(BLOCK_\w+) = (\d+)", source, re.MULTILINE)}
        assert emitted and emitted.items() <= config.kwargs.items()
        assert f"NUM_WARPS = {config.num_warps}\n" in source


@triton.jit
def own_matmul(x, w, out, BLOCK_I: tl.constexpr, BLOCK_J: tl.constexpr, BLOCK_K: tl.constexpr):
    i = tl.program_id(0) * BLOCK_I + tl.arange(0, BLOCK_I)[:, None]
    j = tl.program_id(1) * BLOCK_J + tl.arange(0, BLOCK_J)[None, :]
    acc = tl.zeros((BLOCK_I, BLOCK_J), tl.float32)
    for start in range(0, 72, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        left = tl.load(x + i * 72 + k[None, :], mask=(i < 40) & (k[None, :] < 72), other=0.0)
        right = tl.load(w + k[:, None] * 48 + j, mask=(k[:, None] < 72) & (j < 48), other=0.0)
        acc = tl.dot(left, right, acc)
    tl.store(out + i * 48 + j, acc, mask=(i < 40) & (j < 48))


def test_autotune_runs_a_kernel_of_ones_own_at_each_config():
    x, w = arguments([(40, 72), (72, 48)], np.float16)
    out, times = torch.empty(40, 48), itertools.count(1)

    def check(call, quantiles):
        out.zero_()
        call()
        np.testing.assert_allclose(out, np.float32(x) @ np.float32(w), atol=1e-3)
        return [next(times)] * len(quantiles)

    def grid(sizes):
        return triton.cdiv(40, sizes["BLOCK_I"]), triton.cdiv(48, sizes["BLOCK_J"])

    configs = tilings_of(jnp.matmul, [x, w]).triton_configs(3)
    with triton_runs._interpreting(mock.Mock()):
        tuned = triton.autotune(configs, key=[], do_bench=check)(triton.jit(own_matmul.fn))
        tuned[grid](torch.from_numpy(x), torch.from_numpy(w), out)
    assert next(times) == 4 and tuned.best_config is configs[0]


def test_an_emitted_kernel_does_not_compile_at_other_sizes(tmp_path):
    kernel = (
        symtile.load_hlo("x = f32[1024] parameter(0) y = exponential(x)").analyze().kernel([256])
    )
    module = imported(kernel.source("triton"), tmp_path)
    module.BLOCK_I = 512
    with pytest.raises(triton.CompilationError, match="BLOCK_I == 256"):
        compiled(lambda: module.run(*meta_tensors(kernel)), "sm_80")
