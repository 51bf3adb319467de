"""What the search finds, what users can tell it, and the reasons that it gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import symtile
from benchmarks import best_partition
from symtile.errors import ArgumentError, ArgumentTypeError
from symtile.kernel.kernel import Kernel
from symtile.partition import least_cuts
from tests.partition.runs import TINY_GPU, assert_matches

MLP = """
    x = bf16[128,2048] parameter(0)
    w = s8[2048,8192] parameter(1)
    v = bf16[8192,2048] parameter(2)
    wide = bf16[2048,8192] convert(w)
    up = bf16[128,8192] dot(x, wide), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    act = tanh(up)
    down = bf16[128,2048] dot(act, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    y = add(down, x)"""
CHAIN = """
    x = f32[512,512] parameter(0)
    a = exponential(x)
    b = f32[512,512] transpose(a), dimensions={1,0}
    c = add(a, b)
    d = tanh(c)"""


def stored(partition):
    return [[x.name for x in step.outputs] for step in partition.steps]


def test_casts_and_epilogues_fold_into_dots_and_a_dot_is_not_repeated():
    partition = symtile.load_hlo(MLP).partition("a100")
    first, *rest = ({x.name for x in kernel.instructions} for kernel in partition.kernels)
    assert first == {"wide", "up", "act"}
    assert "y" in rest[-1]
    assert partition.cuts[0].buffer.name == "act"
    assert partition.cuts[0].kind in ("repeats", "slower", "idle")


def test_cuts_are_forced_and_forbidden_by_name():
    program = symtile.load_hlo(CHAIN)
    assert stored(program.partition("h100")) == [["d"]]
    forced = program.partition("h100", materialize=["%b", "c"], fuse="a")
    assert stored(forced) == [["b"], ["c"], ["d"]]
    assert [(cut.name, cut.kind) for cut in forced.cuts] == [("b", "forced"), ("c", "forced")]
    x = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    np.testing.assert_allclose(forced.run(x)[0], np.tanh(np.exp(x) + np.exp(x).T), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"fuse": "d"}, ArgumentError, "it is an output"),
        ({"fuse": "x"}, ArgumentError, "it is an input"),
        ({"fuse": "b", "materialize": "b"}, ArgumentError, "materialize names it too"),
        ({"materialize": "bb"}, ArgumentError, "no instruction named 'bb'"),
        ({"donate": "b"}, ArgumentError, "is no argument"),
        ({"fuse": [1]}, ArgumentTypeError, "fuse takes names"),
        ({"progress": 1}, ArgumentTypeError, "must be a function"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        symtile.load_hlo(CHAIN).partition("h100", **options)


def test_progress_only_rises_and_ends_at_its_total():
    calls = []
    symtile.load_hlo(CHAIN).partition("h100", progress=lambda *call: calls.append(call))
    assert calls == sorted(set(calls))
    assert calls[0][0] < calls[-1][0] == calls[-1][1]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: jax.lax.reduce(x, 3.0, jax.lax.add, (0, 1)), [(10007, 3)]),
        (lambda x: jnp.argmax(jnp.round(x)), [(50021,)]),
        (lambda x, y: x.T @ y, [(2003, 3), (2003, 5)]),
        (lambda x, w: jax.lax.conv(x, w, (1,), [(1, 1)]), [(1, 2, 1201), (2, 2, 1200)]),
    ],
)
def test_a_long_reduction_with_few_results_is_split(function, shapes):
    args = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    device = TINY_GPU.replace(cores=4, memory_bandwidth=1e13, launch_seconds=1e-9)
    program = symtile.from_jax(function, *args)
    partition = program.partition(device.replace(clock_hertz=1e6))
    assert {cut.kind for cut in partition.cuts} == {"split"}
    assert_matches(partition, args, program.run(*args), ["numpy"])


@pytest.mark.parametrize("seed", [3, 9])
def test_it_is_near_the_best_of_all_partitions(seed):
    assert best_partition.ratio(seed, steps=3) <= 1.05


def test_a_kernel_far_slower_than_it_looked_is_cut_where_that_helps():
    def dequantized_product(x, packed, scales):
        nibbles = jnp.stack([packed & 15, packed >> 4], 1).reshape(32, 128, -1)
        return x @ (nibbles.astype(x.dtype) * scales[:, None]).reshape(4096, -1)

    types = [((16, 4096), jnp.bfloat16), ((2048, 4096), jnp.uint8), ((32, 4096), jnp.bfloat16)]
    program = symtile.from_jax(dequantized_product, *(jax.ShapeDtypeStruct(*x) for x in types))
    (weights,) = [x.name for x in program.computation.root.operands[1:]]
    cut = program.partition("tpu-v5e", materialize=weights)
    assert program.partition("tpu-v5e").seconds <= 1.05 * cut.seconds


def test_verify_checks_each_distinct_kernel(monkeypatch):
    partition = symtile.load_hlo(CHAIN.replace("512", "40")).partition("h100", materialize="b")
    assert [x.elements for x in partition.verify().values()] == [1600, 1600]
    run = Kernel.run
    monkeypatch.setattr(Kernel, "run", lambda *args, **_: tuple(x + 1 for x in run(*args)))
    with pytest.raises(symtile.MismatchError, match=f"in {partition.kernels[0].name}, "):
        partition.verify()
    with pytest.raises(symtile.UndecidedError, match="0 of 1 distinct kernel match"):
        symtile.load_hlo(CHAIN.replace("512", "32768")).partition("h100").verify()


def test_a_region_with_no_kernel_still_runs_on_numpy():
    x = np.arange(8, dtype=np.float32)
    partition = symtile.from_jax(lambda x: jnp.abs(jnp.fft.fft(x * x)) + 1, x).partition("h100")
    np.testing.assert_allclose(partition.run(x)[0], abs(np.fft.fft(x * x)) + 1, rtol=1e-5)
    with pytest.raises(symtile.UnsupportedError, match="c64"):
        partition.source("triton")


RESHAPES = """
    x = f32[6,8] parameter(0)
    y = f32[3,16] parameter(1)
    z = f32[4,12] parameter(2)
    a = f32[48] reshape(x)
    b = f32[48] reshape(y)
    c = f32[48] reshape(z)
    na = negate(a)
    nb = negate(b)
    both = add(na, nb)
    scaled = multiply(c, na)
    out = subtract(both, scaled)"""


@pytest.mark.parametrize(
    ("size", "names"),
    [(4, []), (16, ["c"]), (24, ["b"]), (12, ["a", "b"]), (5, ["both", "scaled"])],
)
def test_the_least_set_to_materialize(size, names):
    program, require = symtile.load_hlo(RESHAPES), f"t0 == {size}"
    least = least_cuts(program.analyze(), require=require)
    assert (least.names, least.is_least) == (names, True)
    assert program.analyze(materialize=names).check([size])
    assert bool(names) == bool({x.name for x in least.clashing} & {"a", "b", "c"})


def test_no_cut_helps_an_output_that_is_itself_the_cause():
    analysis = symtile.load_hlo(RESHAPES).analyze("a")
    assert least_cuts(analysis, require="t0 == 12") is None
