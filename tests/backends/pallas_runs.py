"""Runs emitted Pallas modules under the TPU interpreter, and exports them for a TPU.

`python -m tests.backends.pallas_runs KIND FIRST COUNT` checks more programs than the tests do.
KIND is corpus, attention, jax, outputs, random, random_jax or small_tiling.
"""

import functools
import itertools
import math
import random
import sys
import traceback
from unittest import mock

import jax
import numpy as np
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import AbstractDevice, AbstractMesh, use_abstract_mesh

import symtile
from symtile.backends.pallas import blocks, loads, rounding, tiles
from symtile.errors import UnsupportedError
from tests.backends.emitted import showing
from tests.kernel import attention
from tests.kernel.random_jax import random_function
from tests.program import jax_programs
from tests.program.checks import CORPUS, CORPUS_FILES, assert_close, stored_arrays
from tests.program.random_programs import RandomProgram

QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}
TPU = AbstractMesh((), (), abstract_device=AbstractDevice("TPU v5 lite", 1, "tpu"))


def run_of(source):
    names = {}
    exec(compile(source, "<pallas>", "exec"), names)
    return names["run"]


def interpreted(source, *args):
    run = functools.partial(run_of(source), interpret=pltpu.InterpretParams())
    try:
        outputs = jax.jit(run, compiler_options=QUICK_TO_COMPILE)(*args)
        return tuple(map(np.asarray, outputs))
    except Exception:
        pltpu.reset_tpu_interpret_mode_state()
        raise


def export(kernel, source):
    shapes = [jax.ShapeDtypeStruct(x.type.shape, x.type.dtype) for x in kernel.inputs]
    with showing(source):
        return export_for_tpu(run_of(source), *shapes)


def export_for_tpu(call, *operands):
    with use_abstract_mesh(TPU):
        return jax.export.export(jax.jit(call), platforms=["tpu"])(*operands)


def assert_source_matches(source, args, expected, tolerance):
    with showing(source):
        for actual, wanted in zip(interpreted(source, *args), expected, strict=True):
            assert_close(actual, wanted, tolerance)


def assert_kernel_matches(kernel, args, expected, tolerance):
    """The module gives `expected`, and exports unless it says that its output tiles cannot."""
    source = kernel.source("pallas")
    assert_source_matches(source, args, expected, tolerance)
    is_too_new = "needs JAX 0.12" in source and jax.__version_info__ < (0, 12, 1)
    if "only under the interpreter" not in source and not is_too_new:
        export(kernel, source)
    return source


def odd_sizes(analysis, rng, most_tiles=10):
    """Random sizes that give several tiles, but few, as the interpreter takes its time."""
    extents = [max(extent, 1) for extent in analysis.extents]
    sizes = list(extents)
    for axis in rng.sample(range(len(sizes)), len(sizes)):
        sizes[axis] = rng.randint(-(-extents[axis] // 4), extents[axis])
        if math.prod(-(-n // size) for n, size in zip(extents, sizes, strict=True)) > most_tiles:
            sizes[axis] = extents[axis]
    return sizes


def check_program(program, args, expected, tolerance, seed):
    """Each output, at random sizes. Every other seed cuts the loops too."""
    rng = random.Random(seed)
    for number, wanted in enumerate(expected):
        analysis = program.analyze(number, reductions=seed % 2 == 0)
        kernel = analysis.kernel(odd_sizes(analysis, rng))
        yield assert_kernel_matches(kernel, args, [wanted], tolerance)


def check_corpus(file, seed):
    args, expected = stored_arrays(file)
    return list(check_program(symtile.load_hlo(CORPUS / file), args, expected, 2e-4, seed))


def check_attention(name, seed):
    function, shapes = attention.PROGRAMS[name]
    args = attention.arguments(shapes)
    module = symtile.from_jax(function, *args)
    return list(check_program(module, args, [jax.jit(function)(*args)], 2e-4, seed))


def check_jax(name, seed):
    function, args, tolerance = jax_programs.PROGRAMS[name]
    expected = jax.tree.leaves(jax.jit(function, keep_unused=True)(*args))
    return list(check_program(symtile.from_jax(function, *args), args, expected, tolerance, seed))


def with_statistics(x, gain):
    mean = x.mean(-1, keepdims=True)
    scale = jax.lax.rsqrt(((x - mean) ** 2).mean(-1, keepdims=True))
    return (x - mean) * scale * gain, scale, x.max((0, 2)), gain + 1, jax.nn.logsumexp(x, 1).T


def check_outputs(_, seed):
    """Some outputs together, each of which lacks other axes of the grid."""
    rng, args = random.Random(seed), attention.arguments([(3, 7, 11), (11,)])
    chosen = [0, *rng.sample(range(1, 5), rng.randint(1, 3))]
    analysis = symtile.from_jax(with_statistics, *args).analyze(chosen, reductions=seed % 2 == 0)
    expected = [jax.jit(with_statistics)(*args)[number] for number in chosen]
    return [
        assert_kernel_matches(analysis.kernel(odd_sizes(analysis, rng, 30)), args, expected, 2e-4)
    ]


def check_random(_, seed):
    drawn = RandomProgram(seed, RandomProgram.ALL, 1 + seed % 5)
    return list(check_program(symtile.load_hlo(drawn.text), drawn.args, [drawn.result], 0, seed))


def check_random_jax(_, seed):
    """In types that a TPU has."""
    dtype = random.Random(seed).choice(["float32", "float32", "bfloat16", "int32", "int8"])
    with jax.enable_x64(True):
        function, args = random_function(seed, dtype)
    args = list(map(jax.numpy.asarray, args))
    expected, tolerance = jax.jit(function)(*args), 5e-2 if dtype == "bfloat16" else 2e-4
    return list(check_program(symtile.from_jax(function, *args), args, expected, tolerance, seed))


def check_small_tiling(_, seed):
    """As if a TPU had registers of 2 by 4, and little memory, so that small arrays have blocks."""
    drawn = RandomProgram(seed, RandomProgram.ALL, 1 + seed % 5)
    analysis = symtile.load_hlo(drawn.text).analyze(reductions=seed % 2 == 0)
    with (
        mock.patch.multiple(rounding, SUBLANES=2, LANES=4),
        mock.patch.multiple(blocks, SUBLANES=2, LANES=4, WORTH_PADDING=0),
        mock.patch.object(blocks, "_cheapest_block", blocks._cheapest_block.__wrapped__),
        mock.patch.object(loads, "LONGEST_GATHERED", 2),
        mock.patch.object(tiles, "_MOST_UNROLLED", 3),
    ):
        source = analysis.kernel(odd_sizes(analysis, random.Random(seed))).source("pallas")
    assert_source_matches(source, drawn.args, [drawn.result], 0)
    return [source]


KINDS = {
    "corpus": (check_corpus, CORPUS_FILES),
    "attention": (check_attention, attention.PROGRAMS),
    "jax": (check_jax, jax_programs.PROGRAMS),
    "outputs": (check_outputs, [""]),
    "random": (check_random, [""]),
    "random_jax": (check_random_jax, [""]),
    "small_tiling": (check_small_tiling, [""]),
}


def main(kind, first, count):
    check, names = KINDS[kind]
    counts = {"right": 0, "refused": 0, "wrong": 0}
    for seed, name in itertools.product(range(int(first), int(first) + int(count)), names):
        try:
            check(name, seed)
            counts["right"] += 1
            print(f"{name} {seed}: right", flush=True)
        except UnsupportedError as error:
            counts["refused"] += 1
            print(f"== {name} {seed}: refused: {error}", flush=True)
        except Exception:
            counts["wrong"] += 1
            print(f"== {name} {seed}: wrong\n{traceback.format_exc(limit=-3)}", flush=True)
    print(counts)
    return counts["wrong"]


if __name__ == "__main__":
    sys.exit(bool(main(*sys.argv[1:])))
