"""What the layout families share: inputs, the plain copy, and peers that may be missing."""

import functools
import importlib
import importlib.util
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.harness import peak_memory
from symtile.dtypes import Array
from symtile.jit import default_threads, parallel

THREADS = default_threads()
LAYOUT_MEMORY = THREADS << 20
"""What a layout plan may use beyond its input and output."""


@functools.cache
def peer(name: str) -> ModuleType | None:
    """The module `name`, set to our number of threads, or None if it is not installed."""
    if importlib.util.find_spec(name) is None:
        return None
    module = importlib.import_module(name)
    if name == "torch":
        module.set_num_threads(THREADS)
    return module


def extra_memory(call: Callable[[], object], result_bytes: int) -> int:
    """The peak memory of a call beyond its result, whose pages tracemalloc may not see."""
    peak = peak_memory(call)
    return peak - result_bytes if peak >= result_bytes else peak


def random_array(shape: Sequence[int], dtype: Any, seed: int = 0) -> Array:
    """Random finite values. They repeat after a large prime, which is faster than drawing all."""
    values = np.random.default_rng(seed).integers(0, 1 << 15, 100_003).astype(dtype)
    return np.resize(values, math.prod(shape)).reshape(shape)


def split_copy(target: Array, source: Array, threads: int = THREADS) -> Callable[[], None]:
    """`np.copyto`, cut along the first axis that gives each thread a part."""
    axis = next((i for i, extent in enumerate(target.shape) if extent >= 4 * threads), 0)
    targets, sources = (np.array_split(array, threads, axis) for array in (target, source))
    return lambda: parallel(lambda i: np.copyto(targets[i], sources[i], "unsafe"), threads, threads)


def threaded_copy(target: Array, source: Array) -> Callable[[], None]:
    """A plain copy between two contiguous arrays, of as many bytes as the smaller has."""
    size = min(target.nbytes, source.nbytes)
    written, read = (array.reshape(-1).view(np.uint8)[:size] for array in (target, source))
    # Small copies are faster on one thread.
    return split_copy(written, read) if size > 1 << 20 else lambda: np.copyto(written, read)


def xla_into(function: Callable[[Any], Any], x: Any) -> Callable[[], Any]:
    """`jax.jit(function)` on `x`, reusing the memory of its last result."""
    jax = peer("jax")
    with jax.enable_x64():
        held = jax.device_put(x)
        result = [jax.jit(function)(held)]
        reusing = jax.jit(lambda x, _: function(x), donate_argnums=1, keep_unused=True)
        compiled = reusing.lower(held, result[0]).compile()

    def call() -> Any:
        result[0] = compiled(held, result[0]).block_until_ready()
        return result[0]

    return call


def xla_allocating(function: Callable[[Any], Any], x: Array) -> Callable[[], Any]:
    """`jax.jit(function)` on `x`."""
    jax = peer("jax")
    with jax.enable_x64():
        held = jax.device_put(x)
        compiled = jax.jit(function).lower(held).compile()
    return lambda: compiled(held).block_until_ready()
