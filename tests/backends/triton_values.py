"""Compares emitted Triton and `Kernel.run` with JAX, at random sizes, valid or not.

For a long run: `python -m tests.backends.triton_values FIRST_SEED COUNT [GENERATOR...]`.
"""

import argparse
import collections
import faulthandler
import math
import random
import traceback

import jax
import numpy as np

from symtile import from_jax, load_hlo
from symtile.graph.inline import ancestors, flatten
from symtile.kernel.body import ir
from tests.backends.emitted import assert_passes_ruff, showing
from tests.backends.triton_runs import TARGETS, compiled, interpreted
from tests.kernel import attention
from tests.kernel.random_jax import random_function
from tests.program import jax_programs
from tests.program.checks import CORPUS, CORPUS_FILES, stored_arrays
from tests.program.random_programs import RandomProgram

TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
MOST_STATEMENTS = 3000
"""Triton's interpreter takes about a second for this many."""


def assert_same(actual, expected, tolerance=None):
    """Floats may differ by a share of the largest one."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    if jax.dtypes.issubdtype(expected.dtype, np.floating):
        assert actual.dtype == expected.dtype
        tolerance = tolerance or TOLERANCES[expected.dtype.name]
        actual, expected = actual.astype(float), expected.astype(float)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
    else:
        np.testing.assert_array_equal(actual, expected.astype(actual.dtype))


def assert_kernel_gives(kernel, args, expected, tolerance=None, at_end=True):
    """Both on numpy and under Triton's interpreter. Gives the source."""
    source = kernel.source("triton")
    with showing(source):
        for outputs in (kernel.run(*args), interpreted(source, *args, at_end=at_end)):
            for actual, wanted in zip(outputs, expected, strict=True):
                assert_same(actual, wanted, tolerance)
    return source


def statements_run(kernel):
    """About how many statements Triton's interpreter runs. It calls a combiner for each element."""

    def count(statement):
        if isinstance(statement, ir.ForLoop):
            return math.prod(v.extent for v in statement.steps) * sum(map(count, statement.body))
        if isinstance(statement, ir.ReduceLanes) and statement.combiner not in ("add", "maximum"):
            return math.prod(v.extent for v in statement.lanes + statement.reduced)
        return 1

    body = kernel.body()
    return math.prod(x.counter.extent for x in body.grid) * sum(map(count, body.statements))


def random_kernel(analysis, rng):
    """A kernel with a few tiles and steps along most axes, or None if each one tried is slow."""
    for most_tiles in (7, 4, 3, 2, 2, 1):
        sizes = [-(-max(n, 1) // rng.randint(1, most_tiles)) for n in analysis.extents]
        if rng.random() < 0.4:
            sizes = [1 << size.bit_length() - 1 for size in sizes]
        kernel = analysis.kernel(sizes)
        tiles = (x.lanes + getattr(x, "reduced", ()) for x in _operations(kernel))
        fits = all(math.prod(1 << v.upper.bit_length() for v in x) <= 1 << 18 for x in tiles)
        if fits and statements_run(kernel) <= MOST_STATEMENTS:
            return kernel
    return None


def _operations(kernel):
    return (x for x in ir.all_statements(kernel.body().statements) if isinstance(x, ir.Op))


def check_program(program, args, expected, rng, tolerance=None):
    """Checks a kernel of all outputs, or of each if they share no grid. Gives sources and inputs.

    Opaque instructions are materialized, and now and then another one too.
    """
    numbers = list(range(len(expected)))
    shapes = {np.shape(x) for x in expected}
    checked = []
    for group in [numbers] if len(shapes) == 1 else [[n] for n in numbers]:
        whole = program.analyze(group)
        values = [x for x in ancestors(whole.outputs) if x.operands]
        calls = flatten(program.computation).names
        others = [x for x in values if len(calls.get(x.instruction.name, ())) == 1]
        cuts = [x for x in values if x.instruction.is_opaque]
        cuts += rng.sample(others, bool(others) and rng.random() < 0.15)
        names = [x.instruction.name for x in cuts]
        analysis = program.analyze(group, reductions=rng.random() < 0.7, materialize=names)
        given = list(analysis.bind(args).values())
        if kernel := random_kernel(analysis, rng):
            wanted = [expected[n] for n in group]
            source = assert_kernel_gives(kernel, given, wanted, tolerance, rng.random() < 0.7)
            checked.append((source, given))
    return checked


def check_function(function, args, rng, tolerance=None):
    expected = jax.tree.leaves(jax.jit(function)(*args))
    program = from_jax(function, *args, optimized=rng.random() < 0.3)
    return check_program(program, args, expected, rng, tolerance)


def random_jax(seed):
    with jax.enable_x64(True):
        return check_function(*random_function(seed), random.Random(seed))


def random_bfloat16(seed):
    with jax.enable_x64(True):
        return check_function(*random_function(seed, "bfloat16"), random.Random(seed))


def random_hlo(seed):
    made = RandomProgram(seed, RandomProgram.ALL, 1 + seed % 6)
    return check_program(load_hlo(made.text), made.args, [made.result], random.Random(seed))


def corpus(seed):
    file = CORPUS_FILES[seed % len(CORPUS_FILES)]
    args, expected = stored_arrays(file)
    text = (CORPUS / file).read_text()
    tolerance = TOLERANCES["bfloat16"] if "bf16" in text else None
    return check_program(load_hlo(text), args, expected, random.Random(seed), tolerance)


REAL_PROGRAMS = [name for name in jax_programs.PROGRAMS if name != "spectrum"]
"""Triton has no complex numbers."""


def named_programs(seed):
    function, args, tolerance = jax_programs.PROGRAMS[REAL_PROGRAMS[seed % len(REAL_PROGRAMS)]]
    return check_function(function, args, random.Random(seed), tolerance)


def attentions(seed):
    function, shapes = list(attention.PROGRAMS.values())[seed % len(attention.PROGRAMS)]
    return check_function(function, attention.arguments(shapes), random.Random(seed))


GENERATORS = [random_jax, random_bfloat16, random_hlo, corpus, named_programs, attentions]


def main():
    by_name = {generator.__name__: generator for generator in GENERATORS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("generators", nargs="*", default=by_name)
    parser.add_argument("--compile-every", type=int, default=5, metavar="SEEDS")
    options = parser.parse_args()
    faulthandler.enable()
    failures = 0
    for name in options.generators:
        counts, sources = collections.Counter(), []
        for seed in range(options.first, options.first + options.count):
            try:
                checked = by_name[name](seed)
                counts["kernels agree"] += len(checked)
                counts["programs were too slow to interpret"] += not checked
                sources += [source for source, _ in checked]
                for source, args in checked if seed % options.compile_every == 0 else ():
                    target = random.Random(seed).choice(list(TARGETS))
                    counts["compile"] += len(compiled(source, *args, target=target))
            except Exception:
                failures += 1
                print(f"{name}({seed}) failed:\n{traceback.format_exc()}", flush=True)
        print(f"{name}: {', '.join(f'{n} {what}' for what, n in counts.items())}", flush=True)
        assert_passes_ruff(sources)
    raise SystemExit(f"{failures} programs failed" if failures else 0)


if __name__ == "__main__":
    main()
