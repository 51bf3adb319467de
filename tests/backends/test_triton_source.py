"""The text of emitted Triton, what the compiler makes of it, and its widths and launches."""

import ast
import itertools
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

jax = pytest.importorskip("jax")
torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import jax.numpy as jnp

import symtile
from benchmarks import gpu, gpu_by_hand, gpu_picks, gpu_resources
from benchmarks.gpu_compiler import imported, meta_tensors
from tests.backends import triton_runs
from tests.backends.emitted import assert_passes_ruff
from tests.backends.gpu_programs import CASES, compiled_for, convolution, faults, of
from tests.backends.triton_runs import interpreted
from tests.kernel.attention import arguments

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


def source_of(function, args, sizes, **options):
    return symtile.from_jax(function, *args).analyze(**options).kernel(sizes).source("triton")


# What the compiler makes


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("convolution", "sm_80"),
        ("int4 weights", "sm_90"),
        ("rotary", "gfx942"),
        ("layer norm", "sm_100"),
    ],
)
def test_real_sizes_compile_without_faults(name, target, tmp_path):
    assert (
        faults(compiled_for(CASES[name].kernel(), target, tmp_path), target, is_aligned=True) == []
    )


@pytest.mark.parametrize(
    ("name", "target"), [("matmul 128x256x64", "sm_80"), ("attention 64x64, width 64", "sm_90")]
)
def test_emitted_kernels_are_within_a_tenth_of_hand_written_ones(name, target, tmp_path):
    pair = gpu_resources.compare(gpu_resources.PAIRS[name](), target, tmp_path)
    shared, registers, spilled, loop, *_ = gpu_resources.figures(*pair)
    assert loop[1] > 50
    assert all(ours <= 1.1 * theirs for ours, theirs in (shared, registers, spilled, loop))


# The text


def test_real_programs_are_tidy_and_use_tensor_cores():
    sources = {name: case.kernel().source("triton") for name, case in CASES.items()}
    assert_passes_ruff(sources.values())
    assert {name: text.count("tl.dot(") for name, text in sources.items()} == {
        name: case.dots for name, case in CASES.items()
    }
    assert not [name for name, text in sources.items() if re.search(r"reshape\(|int64", text)]
    assert "mask=" not in sources["matmul"]
    assert [name for name in ("matmul", "convolution") if "swizzle" in sources[name]] == ["matmul"]
    assert sources["convolution"].count(" in range(") == 1


def test_the_corpus_is_tidy():
    paths = [x for x in (ROOT / "tests" / "corpus").glob("*.hlo") if "sort" not in x.name]
    analyses = [symtile.load_hlo(path).analyze() for path in paths if ".opt" not in path.name]
    assert len(analyses) > 20
    assert_passes_ruff([x.kernel((5,) * len(x.shape)).source("triton") for x in analyses])


def test_a_counter_that_nothing_reads_is_marked_unused():
    def function(x):
        return jnp.broadcast_to(x, (40, 6)).sum(0)

    assert_passes_ruff([source_of(function, arguments([(6,)]), (4, 8), reductions=True)])


def test_the_text_of_a_matmul():
    args = of(jnp.bfloat16, (256, 1000), (1000, 128))
    source = source_of(lambda x, w: x @ w, args, (64, 128, 32), reductions=True)
    (kernel,) = (x for x in ast.parse(source).body if getattr(x, "name", "") == "kernel")
    assert "\n".join(map(ast.unparse, kernel.body)).splitlines() == [
        "tl.static_assert(BLOCK_I == 64)",
        "tl.static_assert(BLOCK_J == 128)",
        "tl.static_assert(BLOCK_K == 32)",
        "i_tile = tl.program_id(0)",
        "acc = tl.zeros((BLOCK_I, BLOCK_J), tl.float32)",
        "i = i_tile * BLOCK_I + tl.arange(0, BLOCK_I)",
        "j = tl.arange(0, BLOCK_J)",
        "for k_start in range(0, 1000, BLOCK_K):",
        "    k = k_start + tl.arange(0, BLOCK_K)",
        "    k_mask = k < 1000",
        "    x = tl.load(x_ptr + i[:, None] * 1000 + k[None, :], mask=k_mask[None, :], other=0.0)",
        "    w = tl.load(w_ptr + k[:, None] * 128 + j[None, :], mask=k_mask[:, None], other=0.0)",
        "    acc = tl.dot(x, w, acc)",
        "tl.store(out_ptr + i[:, None] * 128 + j[None, :], acc.to(tl.bfloat16))",
    ]


AWKWARD_NAMES = [
    ("lambda", "class", "None"),
    ("tl", "torch", "triton"),
    ("run", "kernel", "checked"),
    ("grid", "out", "constants"),
    ("BLOCK_I", "NUM_WARPS", "LOG2_E"),
    ("x.1", "x.2", "x-1"),
    ("x", "x_ptr", "offsets"),
    ("i", "i_mask", "i_tile"),
    ("range", "float", "min"),
    ('a"""b', "c\nraise SystemExit\n", "d\\"),
    ("größe", "重み", "# noqa: F401"),
    ("long" * 60, "long" * 61, "1"),
]


def test_names_stay_text():
    args, sources = arguments([(5,)] * 3), []
    text = """a = f32[5] parameter(0)
              b = f32[5] parameter(1)
              c = f32[5] parameter(2)
              d = f32[5] subtract(a, b)
              e = f32[5] divide(d, c)"""
    for names in AWKWARD_NAMES:
        kernel = symtile.load_hlo(text).analyze().kernel((2,))
        for value, name in zip([*kernel.inputs, *kernel.outputs], [*names, names[1]], strict=True):
            object.__setattr__(value.instruction, "name", name)
        sources.append(kernel.source("triton"))
        (result,) = interpreted(sources[-1], *args)
        np.testing.assert_allclose(result, (args[0] - args[1]) / args[2], rtol=1e-6)
    assert "raise SystemExit" in sources[-3]
    assert_passes_ruff(sources)


# The forms that only Triton has


def attention(q, k, v, lowest, highest, fill):
    distance = jnp.arange(len(q))[:, None] - jnp.arange(len(k))
    scores = jnp.einsum("qd,kd->qk", q, k, preferred_element_type=jnp.float32) * 0.3
    scores = jnp.where((distance >= lowest) & (distance <= highest), scores, fill)
    return jax.nn.softmax(scores).astype(v.dtype) @ v


@pytest.mark.parametrize("seed", range(4))
def test_steps_without_masks_give_the_same_attention(seed):
    rng = np.random.default_rng(seed)
    queries, keys = map(int, rng.integers(70, 100, 2))
    band = int(rng.choice([-999, -40, 0, 7])), int(rng.choice([55, 64, 999]))
    fill = (-1e30, -np.inf)[seed % 2]

    def function(q, k, v):
        return attention(q, k, v, *band, fill)

    args = arguments([(queries, 16), (keys, 16), (keys, 16)], np.float16)
    source = source_of(function, args, (int(rng.choice([16, 24])), 16, 16, 16), reductions=True)
    assert "mask is true throughout" in source
    np.testing.assert_allclose(*interpreted(source, *args), function(*args), atol=5e-3)


@pytest.mark.parametrize("spread", [30, 1e4])
def test_huge_scores_do_not_overflow(spread):
    q, k, v = arguments([(48, 16)] * 3)
    args = [x.astype(jnp.bfloat16) for x in (q * spread, k * spread, v)]

    def function(q, k, v):
        return attention(q, k, v, 0, 999, -np.inf)

    source = source_of(function, args, (16, 16, 16, 16), reductions=True)
    assert "= exp_scaled(" in source
    result, expected = (np.float32(x) for x in (*interpreted(source, *args), function(*args)))
    np.testing.assert_allclose(result, expected, atol=0.03)


@pytest.mark.parametrize(
    "finish", [lambda top, total: top, lambda top, total: jnp.where(top > -9, total, 0)]
)
@pytest.mark.parametrize("step", [8, 20])
def test_a_maximum_that_shows_keeps_nan(finish, step):
    def function(x):
        top = x.max(1)
        total = jnp.exp(x - top[:, None]).sum(1)
        return total, finish(top, total)

    (x,) = arguments([(4, 20)])
    x[1, 3] = np.nan
    source = source_of(function, [x], (4, step), output=[0, 1], reductions=True)
    np.testing.assert_allclose(interpreted(source, x), function(x), rtol=1e-5)


@pytest.mark.parametrize("function", [jnp.sum, jnp.max, jnp.min])
def test_a_long_reduction_crosses_threads_once(function):
    (x,) = arguments([(50, 6)])
    x[17, 2] = np.nan
    source = source_of(lambda x: function(x, 0), [x], (4, 12), reductions=True)
    assert "partials = " in source
    np.testing.assert_allclose(*interpreted(source, x), function(x, 0), atol=1e-5)


@pytest.mark.parametrize("sizes", [(1, 4, 4, 8), (2, 3, 5, 8)])
def test_the_rows_of_a_convolution_share_an_axis(sizes):
    def function(x, w, bias):
        return convolution(x, w) + bias[:, None, None]

    args = arguments([(3, 7, 6, 16), (3, 3, 16, 8), (7,)])
    source = source_of(function, args, sizes)
    assert "tl.dot(" in source and "reshape" not in source
    np.testing.assert_allclose(*interpreted(source, *args), function(*args), atol=1e-4)


@pytest.mark.parametrize("formula", ["mk,nk->mn", "km,kn->mn", "km,nk->nm"])
def test_operands_are_loaded_in_the_order_of_their_dot(formula):
    def function(x, w, scale):
        return jnp.einsum(formula, x * scale, w)

    shapes = [[{"m": 20, "n": 24, "k": 40}[name] for name in x] for x in formula[:5].split(",")]
    args = arguments([*shapes, shapes[0][-1:]])
    source = source_of(function, args, (16, 16, 16), reductions=True)
    assert "tl.dot(" in source and "tl.trans" not in source.partition("# %dot")[0]
    np.testing.assert_allclose(*interpreted(source, *args), function(*args), atol=1e-4)


@pytest.mark.parametrize("steps", [(1, 2, 8), (3, 3, 4)])
def test_the_load_of_a_convolution_masks_its_padded_taps(steps):
    args = arguments([(2, 7, 6, 12), (3, 3, 12, 8)])
    source = source_of(convolution, args, (1, 4, 4, 8, *steps), reductions=True)
    assert "tl.dot(" in source and "tl.where" not in source
    np.testing.assert_allclose(*interpreted(source, *args), convolution(*args), atol=1e-4)


# Arrays and grids past 2**31


def programs_of(source, kernel, folder):
    """The keyword arguments and the number of programs of each launch."""
    launches = []

    def launch(function, *tensors, grid, **named):
        launches.append((named, *grid))

    with mock.patch.object(triton.JITFunction, "run", launch):
        imported(source, folder).run(*meta_tensors(kernel))
    return launches


def accesses(source, kernel, program, folder):
    """The offsets that one program loads and stores, in Triton's own integer arithmetic."""
    from triton.runtime import interpreter

    launches = programs_of(source, kernel, folder)
    number, program = divmod(program, launches[0][1])
    named, count = launches[number]
    named = {k: v for k, v in named.items() if k.isupper() or k == "first_program"}
    if "first_program" in named:
        named["first_program"] = interpreter._implicit_cvt(named["first_program"])
    builder, found = interpreter.interpreter_builder, []

    def access(pointers, mask):
        found.append(
            sorted(pointers.data[np.broadcast_to(mask.data, pointers.data.shape)].tolist())
        )
        return interpreter.TensorHandle(
            np.zeros(pointers.data.shape, np.int8), triton.language.int8
        )

    function = imported(source, folder).kernel
    with (
        triton_runs._interpreting(None),
        mock.patch.object(builder, "create_masked_load", lambda p, mask, *_: access(p, mask)),
        mock.patch.object(builder, "create_masked_store", lambda p, x, mask, *_: access(p, mask)),
    ):
        builder.set_grid_dim(count, 1, 1)
        builder.set_grid_idx(program, 0, 0)
        null = interpreter._implicit_cvt(torch.empty(0, dtype=torch.int8))
        function(null, null, **named)
    return found


BIG = 3_000_000_001
HUGE = {
    "rows": ((70001, 65537), jnp.transpose, (4, 4), lambda i, j: j * 65537 + i),
    "an axis": ((BIG,), lambda x: x[::-1], (1000,), lambda i: BIG - 1 - i),
    "a slice": ((BIG,), lambda x: x[2**31 + 5 : 2**31 + 101], (8,), lambda i: 2**31 + 5 + i),
    "a stride": ((BIG,), lambda x: x[::1000], (8,), lambda i: 1000 * i),
    "a grid": ((BIG,), lambda x: x[::-1], (1,), lambda i: BIG - 1 - i),
    "a grid of rows": ((70001, 65537), jnp.transpose, (1, 1), lambda i, j: j * 65537 + i),
    "a reshape": (
        (70001, 65537),
        lambda x: x.T.reshape(70001, 65537),
        (1, 16),
        lambda i, j: (i * 65537 + j) % 70001 * 65537 + (i * 65537 + j) // 70001,
    ),
}


@pytest.mark.parametrize("name", HUGE)
def test_offsets_are_right_past_32_bits(name, tmp_path):
    shape, function, sizes, source_offset = HUGE[name]
    with jax.enable_x64():
        kernel = symtile.from_jax(function, *of(jnp.int8, shape)).analyze().kernel(sizes)
    source, out = kernel.source("triton"), kernel.outputs[0].type.shape
    counts = [count for _, count in programs_of(source, kernel, tmp_path)]
    assert sum(counts) == np.prod(kernel.grid) and max(counts) < 2**31
    for program in (0, sum(counts) * 3 // 4, sum(counts) - 1):
        tile = map(int, np.unravel_index(program, kernel.grid))
        spans = [
            range(t * n, min(t * n + n, end)) for t, n, end in zip(tile, sizes, out, strict=True)
        ]
        points = list(itertools.product(*spans))
        assert accesses(source, kernel, program, tmp_path) == [
            sorted(source_offset(*point) for point in points),
            [np.ravel_multi_index(point, out) for point in points],
        ]
    assert compiled_for(kernel, "sm_90", tmp_path).asm["cubin"]


# The function `run`


def test_run_takes_any_strides_and_builds_its_constants_once(tmp_path):
    table = np.float32([3, 1, 4, 1, 5])
    x = torch.arange(30.0).reshape(5, 6).T[::2]
    module = imported(source_of(lambda x: x * table, [x.numpy()], (2, 4)), tmp_path)
    with triton_runs._interpreting(mock.Mock()):
        results = [module.run(x)[0] for _ in range(2)]
    assert all(torch.equal(result, x * torch.from_numpy(table)) for result in results)
    assert module.constants.cache_info().misses == 1
    with pytest.raises(ValueError, match=r"expected torch.float32 \(3, 5\), not .* \(5, 3\)"):
        module.run(x.T)


COLUMN_MAJOR = """
    x = f32[48,64]{0,1} parameter(0)
    w = f32[2,64,32]{1,0,2} parameter(1)
    c = f32[2,3]{0,1} constant({{1, 2, 3}, {4, 5, 6}})
    spread = f32[16,3,2,32] broadcast(c), dimensions={2,1}
    shifts = f32[48,2,32] reshape(spread)
    y = f32[48,2,32] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}
    z = f32[48,2,32]{0,2,1} add(y, shifts)"""


def test_arrays_lie_in_their_layouts(tmp_path):
    kernel = symtile.load_hlo(COLUMN_MAJOR).analyze(reductions=True).kernel((32, 1, 16, 32))
    source, random = kernel.source("triton"), np.random.default_rng(0)
    x, w = (random.integers(-3, 4, x.type.shape).astype(np.float32) for x in kernel.inputs)
    shifts = np.tile([[1, 4], [2, 5], [3, 6]], (16, 1))[..., None]
    np.testing.assert_array_equal(
        *interpreted(source, x, w), np.einsum("ik,bkj->ibj", x, w) + shifts
    )
    module = imported(source, tmp_path)
    laid_out = torch.empty(64, 48).T, torch.empty(32, 2, 64).permute(1, 2, 0)
    with mock.patch.object(module, "kernel") as launched:
        (z,) = module.run(*laid_out)
    passed = launched.__getitem__.return_value.call_args.args
    assert {x.data_ptr() for x in laid_out} < {x.data_ptr() for x in passed}  # and no copies
    assert z.stride() == (1, 32 * 48, 48)
    assert_passes_ruff([source])


# The benchmarks


def test_the_hand_written_kernels_are_right():
    q, k, v = arguments([(2, 64, 2, 16)] * 3, np.float16)
    a, b = arguments([(32, 48), (48, 64)], np.float16)
    with triton_runs._interpreting(mock.Mock()):
        attended = gpu_by_hand.attention(*map(torch.from_numpy, (q, k, v)), (32, 16))
        product = gpu_by_hand.matmul(*map(torch.from_numpy, (a, b)), (16, 32, 16))
    np.testing.assert_allclose(attended, gpu_resources.causal_attention(q, k, v), atol=5e-3)
    np.testing.assert_allclose(product, np.float32(a) @ np.float32(b), atol=2e-2)


def test_the_gpu_family_checks_its_results():
    for case in gpu.cases(gpu.Scale(18, 32, 48, 2100, 2), 0, "cpu", torch.float16):
        (result,) = interpreted(case.sources()[0], *(x.numpy() for x in case.args))
        case.check(torch.from_numpy(result))
        with pytest.raises(AssertionError):
            case.check(torch.from_numpy(result * 1.1))


def test_the_gpu_family_says_when_there_is_no_gpu(capsys):
    with mock.patch.object(torch.cuda, "is_available", lambda: False):
        assert gpu.run(0, quick=True) == []
    assert "no rows" in capsys.readouterr().out


def test_the_picks_of_a_program_are_checked_and_timed(tmp_path):
    path = tmp_path / "product.hlo"
    path.write_text("""x = f16[40,72] parameter(0)
        w = f16[72,48] parameter(1)
        y = f16[40,48] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}""")
    ((name, analysis),) = gpu_picks.programs_of(path)
    tilings, clock = analysis.tilings("a100").best(3), itertools.count(1)
    with triton_runs._interpreting(mock.Mock()):
        times = gpu_picks.times_of(tilings, tmp_path, "cpu", lambda call: next(clock))
    assert (name, times) == ("product", [1, 2, 3])
