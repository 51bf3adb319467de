"""Compares random programs, read by each front end, with JAX and torch themselves.

python -m tests.frontends.differential jax|torch FIRST COUNT
"""

import logging
import random
import sys
import traceback
import warnings

import numpy as np

from symtile import from_jax, from_torch, load
from symtile.arrays import as_array
from tests.program.checks import assert_close

TOLERANCES = {"bfloat16": 4e-2, "float16": 2e-2}


def assert_like(actual, expected):
    for found, wanted in zip(actual, expected, strict=True):
        tolerance = TOLERANCES.get(wanted.dtype.name, 2e-4)
        # A small element of a sum, or of an FFT, has the rounding of the largest.
        sizes = abs(np.asarray(wanted).astype(complex))
        assert_close(found, wanted, tolerance, 1e-7 * sizes[np.isfinite(sizes)].max(initial=0))


def opaque_steps():
    """Functions of a matrix of small whole numbers, which have no indexing rule."""
    import jax
    import jax.numpy as jnp
    from jax import lax

    def pooled(x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), (1, 2), "SAME").sum()

    def solved(x):
        gram = jnp.tanh(x[:6]) @ jnp.tanh(x[:6]).T / x.shape[1] + jnp.eye(len(x[:6]))
        return lax.linalg.triangular_solve(jnp.linalg.cholesky(gram), gram, lower=True)

    def rows(x):
        return x[:, 0].astype(np.int32)

    return [
        lambda x: jnp.sort(x, 0),
        lambda x: jnp.argsort(x, descending=True),
        lambda x: lax.top_k(x, min(x.shape[1], 2))[1],
        lambda x: x.at[rows(x)].add(x),
        lambda x: x.at[rows(x), 0].max(2, mode="drop"),
        lambda x: lax.cummax(x, 1, reverse=True) + jnp.cumsum(x, 0),
        lambda x: lax.scan(lambda carry, row: (carry - row, carry), x[0], x)[1],
        lambda x: lax.fori_loop(0, 3, lambda n, y: jnp.roll(y, n) + n, x),
        lambda x: lax.switch(rows(x)[0], [jnp.negative, jnp.abs, jnp.flip], x),
        lambda x: jax.vmap(lambda row: lax.cond(row[0] > 0, jnp.sort, jnp.cumsum, row))(x),
        lambda x: jnp.fft.rfft(x[:, :16]).real,
        lambda x: jax.random.bits(jax.random.key(rows(x)[0]), x.shape, np.uint32),
        jax.grad(pooled),
        solved,
    ]


def check_jax(seed):
    """One function, through every form in which JAX hands a program over."""
    import jax

    from tests.kernel.random_jax import random_function

    with jax.enable_x64():
        chain, args = random_function(seed)
        finish = random.Random(seed).choice(opaque_steps())

        def function(*given):
            first = given[0].astype(np.float32)
            return [*chain(*given), finish(first.reshape(-1, first.shape[-1]))]

        jitted = jax.jit(function, keep_unused=True)
        lowered, exported = jitted.lower(*args), jax.export.export(jitted)(*args)
        compiled = lowered.compile()
        expected = list(map(np.asarray, compiled(*args)))
        programs = {
            "function": from_jax(function, *args),
            "compiled": from_jax(compiled),
            "StableHLO text": load(lowered.as_text()),
            "proto": load(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()),
            "serialized": load(exported.serialize()),
        }
    for form, program in programs.items():
        try:
            assert_like(program.run(*args), expected)
        except Exception as error:
            error.add_note(f"read as {form}")
            raise


def check_torch(seed):
    """The results come first. Each argument that changed is among them, or follows them."""
    from tests.frontends.random_torch import random_function

    function, args = random_function(seed)
    program = from_torch(function, *(x.clone() for x in args))
    actual, updated = program.run(*args), [x.clone() for x in args]
    expected = [as_array(x, "a result") for x in function(*updated)]
    assert_like(actual[: len(expected)], expected)
    for old, new in zip(args, updated, strict=True):
        if not old.equal(new):
            assert any(np.array_equal(x, as_array(new, "an argument")) for x in actual)


def main(library, first, count):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    check, failed = {"jax": check_jax, "torch": check_torch}[library], []
    for seed in range(int(first), int(first) + int(count)):
        try:
            check(seed)
        except Exception as error:
            failed.append(seed)
            print(
                f"seed {seed}:", "".join(traceback.format_exception_only(error))[:600], flush=True
            )
    print(f"{int(count) - len(failed)} of {count} programs match; failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
