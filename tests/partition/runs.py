"""Compares partitions with JAX: on numpy, and as modules under both interpreters.

`python -m tests.partition.runs KIND FIRST COUNT` checks more than the tests do. KIND is blocks,
gradients, corpus or random, and each seed picks a device.
"""

import sys
import traceback

import jax
import numpy as np

import symtile
from benchmarks import blocks
from symtile.tuning import DEVICES
from tests.backends import pallas_runs, triton_runs
from tests.kernel.random_jax import random_function
from tests.program.checks import CORPUS, CORPUS_FILES, assert_close, stored_arrays

TINY_GPU = DEVICES["h100"].replace(
    name="tiny", cores=8, launch_seconds=1e-8, matrix_flops=1e12, memory_bandwidth=1e9
)
"""So slow that small arrays are cut as large ones are, and not fused to save launches."""

SMALL_BLOCKS = {
    "llama": blocks.llama(batch=1, tokens=24, heads=4, groups=2, head=8, hidden=40),
    "gpt2": blocks.gpt2(batch=2, tokens=20, heads=2, head=8),
    "vit": blocks.vit(batch=2, tokens=17, heads=2, head=8),
    "mixture": blocks.mixture(tokens=24, width=16, hidden=20, experts=4),
    "resnet": blocks.resnet(batch=2, side=6, channels=16),
}
EVERY_WAY = ("numpy", "triton", "pallas")

_GUARDING_EVERY_ARGUMENT = """
def checked(tensor, shape, dtype):
    assert (tensor.shape, tensor.dtype) == (shape, dtype)
    return torch.empty(shape, dtype=dtype).copy_(tensor)
"""
"""What torch computes between kernels is copied to where the interpreter watches it."""


def arguments(shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) / 2 for shape in shapes]


def outputs_of(partition, way, args):
    if way == "numpy":
        return partition.run(*args)
    source = partition.source(way)
    with pallas_runs.showing(source):
        if way == "triton":
            return triton_runs.interpreted(source + _GUARDING_EVERY_ARGUMENT, *args)
        return pallas_runs.interpreted(source, *args)


def assert_matches(partition, args, expected, ways=EVERY_WAY, tolerance=2e-4):
    for way in ways:
        for actual, wanted in zip(outputs_of(partition, way, args), expected, strict=True):
            assert_close(actual, np.asarray(wanted), tolerance)


def check_function(function, args, device=TINY_GPU, ways=EVERY_WAY, **options):
    partition = symtile.from_jax(function, *args).partition(device, **options)
    quickly = jax.jit(function, compiler_options=pallas_runs.QUICK_TO_COMPILE)
    assert_matches(partition, args, jax.tree.leaves(quickly(*args)), ways)
    return partition


def check_corpus(seed):
    file = CORPUS_FILES[seed % len(CORPUS_FILES)]
    partition = symtile.load_hlo(CORPUS / file).partition(_device(seed // len(CORPUS_FILES)))
    assert_matches(partition, *stored_arrays(file), tolerance=2e-2 if "rmsnorm" in file else 2e-4)
    return partition


def check_random(seed, ways=("numpy", "triton")):
    """Every operation with an indexing rule, in 64 bits too, which Pallas lacks."""
    with jax.enable_x64():
        function, args = random_function(seed)
        partition = symtile.from_jax(function, *args).partition(TINY_GPU)
        tolerance = 3e-2 if any(x.dtype == np.float16 for x in args) else 1e-3
        assert_matches(partition, args, jax.jit(function)(*args), ways, tolerance)
    return partition


def _device(seed):
    devices = [TINY_GPU, *DEVICES.values()]
    return devices[seed % len(devices)]


def _check_block(seed, is_gradient):
    block = list(SMALL_BLOCKS.values())[seed % len(SMALL_BLOCKS)]
    block = block.gradient() if is_gradient else block
    device = _device(seed // len(SMALL_BLOCKS))
    return check_function(block.function, arguments(block.shapes, seed), device)


CHECKS = {
    "blocks": lambda seed: _check_block(seed, is_gradient=False),
    "gradients": lambda seed: _check_block(seed, is_gradient=True),
    "corpus": check_corpus,
    "random": check_random,
}

if __name__ == "__main__":
    kind, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    failures = 0
    for seed in range(first, first + count):
        try:
            print(seed, repr(CHECKS[kind](seed)), flush=True)
        except Exception as error:
            failures += 1
            print(seed, "FAILED", *traceback.format_exception_only(error)[:1], flush=True)
    sys.exit(f"{failures} of {count} failed" if failures else 0)
