"""Compares the TPU's model with the `pallas_call` that is emitted, as JAX traces it.

`python -m tests.tuning.devices.tpu_runs FIRST COUNT` checks more programs than the tests do.
"""

import functools
import math
import random
import re
import sys
import traceback
from collections import Counter

import jax
import jax.numpy as jnp
from jax import lax

import symtile
from tests.backends import pallas_runs, real_programs

F32, BF16 = jnp.float32, jnp.bfloat16
LENGTHS = (1, 3, 24, 100, 128, 200, 384, 777, 1024, 1500, 4096)


def window_sum(x):
    return lax.reduce_window(x, x.dtype.type(0), lax.add, (1, 3, 3), (1, 2, 1), "SAME")


def convolution(x, w):
    return lax.conv_general_dilated(x, w, (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"))


def with_index(x, start):
    return lax.dynamic_slice_in_dim(x, start[0], (x.shape[1] + 1) // 2, 1) * 2


def drawn_program(seed):
    """A name, a function and its arguments. The seed goes through the kinds in turn."""
    rng = random.Random(seed)
    b, h, d = rng.choice((1, 2, 5, 8)), rng.choice((2, 3, 8, 12)), rng.choice((32, 64, 80, 128))
    m, n, k = (rng.choice(LENGTHS) + 2 * (seed % 3 == 0) for _ in range(3))
    dtype = rng.choice((F32, BF16))
    of, indices = (functools.partial(real_programs.of, x) for x in (dtype, jnp.int32))
    programs = {
        "matmul": (lambda x, w, c: jax.nn.gelu(x @ w + c), of((m, k), (k, n), (n,))),
        "gram": (lambda x: x @ x.swapaxes(1, 2), of((b, m, k))),
        "quantized": (
            lambda x, w: x @ w.astype(dtype).T,
            of((m, k)) + real_programs.of(jnp.int8, (n, k)),
        ),
        "softmax": (jax.nn.softmax, of((b, m, n))),
        "norm": (real_programs.normalized, of((b, m, n), (n,))),
        "column sums": (lambda x: (x * x).sum(0), of((m, n))),
        "row maxima": (lambda x: x.argmax(-1), of((b, m, n))),
        "attention": (real_programs.attended, of(*[(b, m, h, d)] * 3)),
        "transpose": (jnp.transpose, of((m, h, n))),
        "comparison": (lambda x, y: x[:, None] < y, of((m,), (n,))),
        "merged heads": (lambda x: x.swapaxes(1, 2).reshape(b, m, h * d), of((b, h, m, d))),
        "split heads": (lambda x: x.reshape(b, m, h, d).swapaxes(1, 2), of((b, m, h * d))),
        "flattened": (lambda x: x.T.reshape(-1), of((m, n))),
        "rope": (real_programs.rotated, of((b, m, h, 128), (m, 64), (m, 64))),
        "stencil": (lambda x: x[2:, 1:] - x[:-2, :-1], of((m + 2, n + 1))),
        "strided": (lambda x: x[::-1, ::2], of((m, n))),
        "padded": (lambda x, y: jnp.pad(jnp.hstack([x, y]), ((3, 5), (0, 7))), of((m, n), (m, k))),
        "window": (window_sum, of((b, m, n))),
        "convolution": (convolution, of((b, m, d), (3, d, n))),
        "embedding": (lambda table, ids: table[ids], of((k * 9, n)) + indices((b, m))),
        "labels": (
            lambda x, i: jnp.take_along_axis(x, i, 1, mode="clip"),
            of((m, n)) + indices((m, 1)),
        ),
        "dynamic slice": (with_index, of((b, m, n)) + indices((1,))),
    }
    name = list(programs)[seed % len(programs)]
    return name, *programs[name]


def traced_call(kernel, source):
    shapes = [jax.ShapeDtypeStruct(x.type.shape, x.type.dtype) for x in kernel.inputs]
    equations = jax.make_jaxpr(pallas_runs.run_of(source))(*shapes).eqns
    (call,) = (x for x in equations if x.primitive.name == "pallas_call")
    return call


def padded_bytes(shape, dtype):
    """A register has 8 sublanes of 128 words, and rows of narrow elements share a sublane."""
    *outer, rows, columns = 1, 1, *shape
    rows_in_a_word = 1 if dtype == jnp.bool_ else 32 // jax.dtypes.itemsize_bits(dtype)
    sublanes = math.ceil(rows / rows_in_a_word)
    sublanes = next((n for n in (1, 2, 4) if n >= sublanes), math.ceil(sublanes / 8) * 8)
    return math.prod(outer) * sublanes * math.ceil(columns / 128) * 512


def allocated_bytes(call):
    """Two buffers for each block, and the scratch."""
    mapping = call.params["grid_mapping"]
    blocks = (
        padded_bytes([getattr(n, "block_size", 1) for n in x.block_shape], x.array_aval.dtype)
        for x in mapping.block_mappings
    )
    return 2 * sum(blocks) + sum(padded_bytes(x.shape, x.dtype) for x in mapping.scratch_avals)


def check_tiling(tiling, *, exports):
    """Gives the bytes by which the model's blocks and scratch exceed the kernel's."""
    kernel = tiling.kernel()
    source = kernel.source("pallas")
    with pallas_runs.showing(f"{tiling!r}\n{tiling.memory}\n{source}"):
        assert ("JAX 0.12" not in source and "only under" not in source) == (not tiling.broken_rule)
        (use,) = tiling.memory
        listed = sum(x.amount for x in use.items if x.what != "a live tile")
        excess = listed - allocated_bytes(traced_call(kernel, source))
        assert excess >= 0
        assert sum(x.amount for x in use.items) == tiling.vmem_bytes
        if tiling.fits:
            limit = re.search(r"vmem_limit_bytes=(\d+) \* 2 ?\*\* ?20", source)
            assert tiling.vmem_bytes <= int(limit[1] if limit else 16) << 20
            assert int(limit[1] if limit else 16) << 20 <= tiling.device.vmem_bytes
        if tiling.fits and exports:
            pallas_runs.export(kernel, source)
    return excess


def check_program(seed, *, exports=True):
    """The first pick, and then random sizes. Gives the excess of each."""
    _, function, args = drawn_program(seed)
    rng = random.Random(seed)
    analysis = symtile.from_jax(function, *args).analyze(reductions=rng.random() < 0.8)
    tilings = analysis.tilings(rng.choice(("tpu-v5e", "tpu-v5p", "tpu-v6e")))
    assert tilings.best(1), tilings.conflict()
    sizes = [min(rng.choice((1, 8, 20, 128, 256, 384, n, n)), n) for n in analysis.extents]
    chosen = tilings.best(1)[0], tilings.at(sizes)
    return [check_tiling(x, exports=exports) for x in chosen]


def main(first, count):
    counts = Counter()
    for seed in range(int(first), int(first) + int(count)):
        name, _, args = drawn_program(seed)
        try:
            excesses = check_program(seed)
        except Exception as error:
            counts["wrong"] += 1
            error.__notes__ = [note.partition("\n")[0] for note in getattr(error, "__notes__", ())]
            print(f"== {seed}, {name} of {[x.shape for x in args]}: {traceback.format_exc(-2)}")
            continue
        counts.update("over" if n else "exact" for n in excesses)
        if any(excesses):
            print(f"{seed}, {name} of {[x.shape for x in args]}: over by {excesses} bytes")
    print(dict(counts))
    return counts["wrong"]


if __name__ == "__main__":
    sys.exit(bool(main(*sys.argv[1:])))
