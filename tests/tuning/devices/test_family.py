"""A template at other sizes must give the figures of the kernel that is built at those sizes."""

import functools
import itertools
import math
import random

import numpy as np
import pytest

from symtile.backends.triton.lanes import volume
from symtile.backends.triton.module import DIALECT
from symtile.kernel.body import ir
from symtile.tuning.devices.family import KernelFamily
from symtile.tuning.devices.templates import Templates
from tests.tuning.devices import programs
from tests.tuning.devices.programs import analysis_of, jax, jnp


def family_at(analysis, sizes):
    templates = Templates(analysis._symbolic_kernel, DIALECT, exact_masks=False)
    (least,) = templates.template_sizes(np.array([sizes])).tolist()
    return KernelFamily(templates.at(tuple(least)), np.array([sizes]))


def dot_products(statements, repeats=1):
    total = 0
    for x in statements:
        if isinstance(x, ir.ForLoop):
            total += dot_products(x.body, repeats * math.prod(v.extent for v in x.steps))
        elif isinstance(x, ir.DotLanes):
            total += repeats * volume(x.lanes + x.reduced)
    return total


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (jnp.matmul, [(100, 72), (72, 130)]),
        (programs.gated, [(48, 96), (96, 80), (96, 80)]),
        (programs.attention, [(2, 96, 3, 40)] * 3),
        (programs.merged_attention, [(2, 64, 4, 16)] * 3),
        (lambda x, w: programs.layer_norm(x @ w, 2.0), [(40, 64), (64, 48)]),
    ],
)
def test_programs_and_products_are_those_of_the_kernel_itself(function, shapes):
    analysis, rng = analysis_of(function, *shapes), random.Random(0)
    for _ in range(12):
        sizes = analysis.clamp([rng.choice([2, 4, 16, 32, 64, 256]) for _ in analysis.extents])
        family, body = family_at(analysis, sizes), analysis.kernel(sizes).body(DIALECT)
        products = sum(
            scope.repeats * family.volume(op.lanes + op.reduced)
            for scope in family.scopes
            for op in scope.statements
            if isinstance(op, ir.DotLanes)
        )
        assert family.programs == math.prod(axis.counter.extent for axis in body.grid), sizes
        assert products == dot_products(body.statements), sizes


@pytest.mark.parametrize("window", [1 << 30, 256])
@pytest.mark.parametrize(("rows", "keys"), [(16, 16), (128, 32), (64, 128), (128, 128)])
def test_skipped_steps_are_counted(window, rows, keys):
    analysis = analysis_of(
        functools.partial(programs.attention, window=window), *[(1, 2048, 1, 16)] * 3
    )
    distance = np.arange(2048)[:, None] - np.arange(2048)
    is_live = ((distance >= 0) & (distance < window)).reshape(-1, rows, 2048 // keys, keys)
    steps = is_live.any(axis=(1, 3)).sum(axis=1).mean()
    family = family_at(analysis, (1, rows, 1, 16, keys, 16))
    assert family.scopes[1].steps == pytest.approx([steps], rel=0.05)


@pytest.mark.parametrize(
    ("move", "shape"),
    [
        (lambda x: x.T, (48, 64)),
        (lambda x: x.transpose(1, 0, 2), (6, 10, 16)),
        (lambda x: x.transpose(1, 0, 2).reshape(10, 96), (6, 10, 16)),
        (lambda x: x.reshape(4, 16, 4, 16).transpose(0, 2, 1, 3).reshape(16, 256), (64, 64)),
        (lambda x: x[:, ::-1], (12, 64)),
        (lambda x: x[::2, 16:48], (24, 64)),
        (lambda x: x[:, ::16], (8, 256)),
        (lambda x: x.repeat(4, 0), (8, 32)),
    ],
)
def test_runs_are_those_of_the_first_tile(move, shape):
    addresses = move(np.arange(math.prod(shape)).reshape(shape))
    analysis = analysis_of(move, shape, dtype="float32")
    for sizes in {analysis.clamp(x) for x in itertools.product([1, 16, 64], repeat=addresses.ndim)}:
        family = family_at(analysis, sizes)
        load = next(x for x in family.template.accesses if isinstance(x, ir.Load))
        touched = np.unique(addresses[tuple(map(slice, sizes))])
        runs = np.split(touched, np.flatnonzero(np.diff(touched) > 8) + 1)
        found = family.runs(load)
        assert (found.runs, found.run_bytes) == (len(runs), 4 * (np.ptp(runs[0]) + 1)), sizes
        assert family.distinct_bytes(load) == 4 * len(np.unique(addresses))


@pytest.mark.parametrize(("width", "vector"), [(64, 16), (68, 8), (66, 4), (65, 2)])
def test_a_row_length_limits_the_vector(width, vector):
    family = family_at(analysis_of(jax.nn.relu, (32, width)), (8, 32))
    assert [family.runs(x).vector_bytes for x in family.template.accesses] == [vector] * 2
