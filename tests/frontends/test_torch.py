"""Programs from torch, with torch's own results as the oracle."""

import sys
import zipfile

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from symtile import ArgumentError, ParseError, UnsupportedError, from_torch, load
from symtile.arrays import as_array
from symtile.cli import main
from symtile.graph import operations as ops
from tests.frontends.differential import check_torch
from tests.program.checks import assert_close, assert_matches

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # torch's, about its own code


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def results_of(function, *args):
    return [as_array(x, "result") for x in tree_leaves(function(*args))]


def assert_runs_like(program, function, *args, tolerance=1e-4):
    for actual, expected in zip(program.run(*args), results_of(function, *args), strict=True):
        assert_close(actual, expected, tolerance)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(16, 32), nn.Linear(16, 16, bias=False)

    def forward(self, x):
        parts = self.qkv(x).split([16, 8, 8], -1)
        q, k, v = (part.unflatten(-1, (-1, 4)).transpose(1, 2) for part in parts)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self.out(heads.transpose(1, 2).reshape(x.shape))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm, self.attention = (
            nn.Embedding(20, 16),
            nn.RMSNorm(16),
            Attention(),
        )
        self.mlp = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16), nn.GELU(), nn.Dropout())
        self.register_buffer("positions", randn(8, 16), persistent=False)

    def forward(self, tokens):
        x = self.embedding(tokens)
        x += self.positions[: tokens.shape[1]]
        x = x + self.attention(self.norm(x))
        return F.linear(x + self.mlp(x), self.embedding.weight)


@pytest.fixture(scope="module")
def decoder():
    torch.manual_seed(0)
    model, tokens = Decoder().eval(), torch.randint(20, (2, 6))
    return model, tokens, from_torch(model, tokens)


def test_a_model_matches_whole_partitioned_and_as_triton(decoder):
    pytest.importorskip("triton")
    runs = pytest.importorskip("tests.partition.runs")
    model, tokens, program = decoder
    assert_runs_like(program, model, tokens)
    partition = program.partition("h100")
    runs.assert_matches(partition, [tokens], results_of(model, tokens), ["numpy", "triton"])


def test_weights_come_along_without_a_copy(decoder):
    model, _, program = decoder
    assert list(map(str, program.inputs)) == ["s64[2,6]"]
    assert set(program.weights) == {*model.state_dict(), "positions"}
    for weight in program.computation.parameters[1:]:
        own = dict([*model.named_parameters(), *model.named_buffers()])[weight.name]
        assert weight.operation.array().ctypes.data == own.data_ptr()


def test_a_model_on_the_meta_device_is_analysed_and_its_verdict_names_module_and_line():
    with torch.device("meta"):
        program = from_torch(nn.Sequential(Attention()), torch.empty(2, 4096, 16))
    verdict = program.analyze("reshape").check((1, 64, 6))
    line = Attention.forward.__code__.co_firstlineno + 4
    assert verdict.instruction.label == f"%reshape (reshape, 0 at {__file__}:{line})"
    with pytest.raises(UnsupportedError, match=r"0\.qkv\.weight has no values"):
        program.run(np.zeros((2, 4096, 16), np.float32))


def views(x):
    return (
        x.permute(2, 0, 1)[1::2, -1].flip(0),
        x[:, 1:].unfold(2, 3, 2).diagonal(1, 1, 2),
        torch.cat(x.chunk(2, 1)[::-1], 1).repeat(2, 1, 1).roll(1, 2),
        F.pad(x, (1, -2, 0, 3), value=2.0).expand(2, -1, -1, -1),
        x.as_strided((3, 4), (7, 2), 5),
    )


def test_views_are_no_gathers_and_run_by_tile():
    x = randn(3, 4, 7).transpose(0, 1).contiguous().transpose(0, 1)
    program = from_torch(views, x)
    assert_matches(program, [x], results_of(views, x), 0)
    kinds = {type(step.operation) for step in program.computation.instructions}
    assert not any(issubclass(kind, ops.Gather | ops.Opaque) for kind in kinds)


def updates(x, index):
    y = x.clone()
    y[1:, ::3] = -x[:2, 1::3]
    y.t()[2].mul_(2)
    y[y < -1] = 0.5
    y.index_add_(1, index, x[:, :4])
    y.diagonal(2).sub_(x[:, 0])
    y.fill_diagonal_(7)
    return y.scatter(1, index[None, :2], 9.0), F.pad(y[None], (1, 2), mode="circular")


def gathers(x, index):
    rows = index[:, None] % 3
    return (
        x[:, index - 6],
        x[rows, index],
        x.gather(1, index.expand(2, 4)),
        x.view(3, 2, 3)[rows, :, 1],
    )


def reductions(x, index):
    return x.max(1), x.argmin(), x.std(0), x.cumsum(1), x.topk(2, 0), index.sort(stable=True)


def arithmetic(x, index):
    signed = index - 3
    rotated = torch.view_as_real(torch.view_as_complex(x.view(3, 3, 2)) * 1j)
    return signed // 2, signed % -4, signed / 2, x.to(torch.int8) ** 2, x.bfloat16() * 0.1, rotated


def shifts(x, index):
    signed, byte = index - 3, (index * 51).to(torch.uint8)
    return byte >> 4, byte << 3, signed >> 1, signed << index * 20, signed >> index * 20


def casts(x, index):
    large = x * 500
    narrow = [large.to(dtype) for dtype in (torch.uint8, torch.int8, torch.float8_e4m3fn)]
    return *(y.float() for y in narrow), x.view(torch.int16), x.view(torch.float64).view(x.dtype)


def rare_forms(x, index):
    with torch.no_grad():
        rolled = x.roll(4)
    y = x.clone()
    y.unfold(1, 3, 3)[:, 1].zero_()
    return (
        *(rolled, y, x**3, x.fmax(x.log()), index.abs().trunc(), torch._safe_softmax(x, 1)),
        *(x.scatter_add(1, index[None], x), F.avg_pool2d(x[None], 2)),
        *(torch.addmm(x[:, :3].log(), x, x.T, beta=0), torch.addmm(x[:, :3], x, x.T, alpha=2)),
    )


def windows(x, index):
    image, kernel = x.view(1, 2, 3, 3), x[:, :4].reshape(2, 1, 3, 2)
    return (
        F.conv2d(image, kernel, x[0, :2], padding=1, dilation=(1, 2), groups=2),
        F.conv_transpose2d(image, kernel, stride=2, padding=1, output_padding=1, groups=2),
        F.max_pool2d(image, 2, ceil_mode=True),
        F.avg_pool2d(image, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    )


@pytest.mark.parametrize(
    "function", [updates, gathers, reductions, arithmetic, shifts, casts, rare_forms, windows]
)
def test_operators(function):
    args = randn(3, 6), torch.tensor([5, 0, 2, 0])
    assert_runs_like(from_torch(function, *args), function, *args)


@pytest.mark.parametrize(("size", "step"), [(2, 3), (4, 4)])
def test_an_update_through_uneven_windows_is_refused(size, step):
    with pytest.raises(UnsupportedError, match="leave gaps"):
        from_torch(lambda x: (x.unfold(0, size, step).zero_(), x)[1], randn(6))


def steps_that_rounding_moves(x, y):
    return (
        *(torch.div(x, z, rounding_mode=mode) for z in (y, 0.3) for mode in ("trunc", "floor")),
        *(x // y, x % 0.3, 7.3 % y, x.fmod(0.3)),
        *(
            y == 0.3,
            y > torch.tensor(0.3),
            F.hardshrink(y, 0.3),
            F.softshrink(y, 0.3),
            1.3 ** y.round(),
        ),
        *(torch.arange(-3.3, 90, 0.37, dtype=x.dtype), torch.arange(4000, dtype=x.dtype)),
        torch.linspace(-2.5, 50.7, 23, dtype=torch.int64),
        torch.logspace(0.5, 3.7, 23, dtype=torch.int32),
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_is_that_of_eager_torch(dtype):
    args = (
        (randn(2048) * 20).to(dtype),
        randn(1, 2048)[0].index_fill(0, torch.tensor(5), 0.3).to(dtype),
    )
    actual = from_torch(steps_that_rounding_moves, *args).run(*args)
    for found, expected in zip(actual, results_of(steps_that_rounding_moves, *args), strict=True):
        assert np.array_equal(found, expected)


def test_an_arange_of_whole_numbers_is_no_table():
    def ranges():
        return torch.arange(9), torch.arange(2.0, -7, -2), torch.arange(0, 8, 1e-4)

    program = from_torch(ranges)
    assert_runs_like(program, ranges, tolerance=1e-6)
    steps = [x.operation for x in program.computation.instructions]
    assert sum(isinstance(step, ops.Iota) for step in steps) == 3


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(seed):
    check_torch(seed)


def test_a_single_emitted_kernel_takes_the_weights_after_the_arguments():
    pytest.importorskip("triton")
    from tests.backends.triton_runs import interpreted

    model, x = nn.Linear(16, 24).requires_grad_(False), randn(8, 16)
    program = from_torch(model, x)
    source = program.analyze().kernel((8, 16)).source("triton")
    (y,) = interpreted(source, x.numpy(), *(w.numpy() for w in program.weights.values()))
    assert_close(y, *results_of(model, x), 1e-5)


def test_a_product_of_several_axes_takes_any_tile():
    def project(x, w, bias):
        return torch.einsum("bhtd,bhsd->bhts", F.linear(x, w, bias), x)

    args = randn(2, 3, 5, 4), randn(4, 4), randn(4)
    program = from_torch(project, *args)
    assert_runs_like(program, project, *args)
    assert program.analyze().check((2, 2, 3, 3))


@pytest.mark.parametrize("kind", ["causal", "boolean", "added"])
def test_attention_runs_online_and_a_masked_row_gives_zeros(kind):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)

    allowed = (randn(6, 8) > 0).index_fill(0, torch.tensor(2), False)
    mask = {"causal": None, "boolean": allowed, "added": allowed.float().log()}[kind]
    args = randn(2, 6, 4), randn(2, 8, 4), randn(2, 8, 3), mask
    analysis = from_torch(attend, *args).analyze(reductions=True)
    assert analysis.extents == (2, 6, 3, 8, 4)
    kernel = analysis.kernel((1, 3, 3, 2, 4))
    assert str(kernel).count(" in range(") == 1
    assert_close(kernel.run(*args)[0], *results_of(attend, *args), 1e-5)


def test_an_updated_argument_is_a_further_output():
    def step(cache, position, key):
        cache[:, position] = key
        return cache.sum(1)

    args = randn(2, 5, 3), torch.tensor([3]), randn(2, 1, 3)
    program = from_torch(step, *args)
    total, cache = program.run(*args)
    assert not program.analyze(1).opaque
    assert_close(total, step(*args), 1e-6)
    assert_close(cache, args[0], 0)


def test_run_takes_the_same_arguments():
    def combine(named, factor, nothing, *, offset, squared):
        return (named["b"] - factor * named["a"] + offset) ** (2 if squared else 1)

    x, y = randn(3), randn(1, 3)[0]
    program = from_torch(combine, {"b": x, "a": x}, 3, None, offset=x, squared=True)
    args = {"b": x, "a": y}, 3, None
    assert_close(program.run(*args, -y)[0], combine(*args, offset=-y, squared=True), 1e-6)
    with pytest.raises(ArgumentError, match="traced with factor=3"):
        program.run({"b": x, "a": y}, 4, None, y)


def test_a_branch_on_a_value():
    def choose(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    program = from_torch(choose, torch.ones(3))
    assert_close(program.run(torch.ones(3))[0], torch.ones(3).sin(), 1e-6)
    assert_close(program.run(-torch.ones(3))[0], torch.ones(3).cos(), 1e-6)


def test_an_unknown_operator_is_opaque_by_name():
    def factored(x):
        return torch.linalg.qr(x).R * 2, x + 1

    program = from_torch(factored, randn(3, 3))
    (opaque,) = program.analyze().opaque
    line = factored.__code__.co_firstlineno + 1
    assert opaque.label == f"%linalg_qr (linalg_qr, {__file__}:{line})"
    with pytest.raises(UnsupportedError, match=r"what 'aten\.linalg_qr\.default' computes"):
        program.run(randn(3, 3))
    assert program.analyze(1).verify((2, 2))


def test_dropout_in_training_says_how_to_run():
    with pytest.raises(UnsupportedError, match=r"model\.eval\(\)"):
        from_torch(nn.Dropout(), randn(3)).run(randn(3))


def test_autocast_rounds_the_operands_of_a_product():
    def gram(x):
        with torch.autocast("cpu", torch.bfloat16):
            return x @ x.T

    assert_runs_like(from_torch(gram, randn(4, 3)), gram, randn(4, 3), tolerance=0)


def test_symbolic_sizes_are_refused_until_they_are_fixed():
    model, shapes = nn.Linear(4, 2), ({0: torch.export.Dim("batch")},)
    exported = torch.export.export(model, (randn(3, 4),), dynamic_shapes=shapes)
    with pytest.raises(UnsupportedError, match=r"(?s)\(s\d+, 4\), which is symbolic.*example arg"):
        from_torch(exported)
    assert_runs_like(from_torch(exported, randn(5, 4)), model, randn(5, 4))
    with pytest.raises(UnsupportedError, match=r"(?s)%nonzero .*symbolic"):
        from_torch(lambda x: x.nonzero(), randn(3))


def test_what_torch_cannot_trace():
    with pytest.raises(ArgumentError, match=r"(?s)cannot trace Linear.*same reduction dim"):
        from_torch(nn.Linear(4, 2), randn(3, 5))


def test_a_saved_program(tmp_path, capsys):
    model, x, path = Attention(), randn(2, 6, 16), tmp_path / "attention.pt2"
    torch.export.save(torch.export.export(model, (x,)).run_decompositions(), path)
    assert_runs_like(load(path), model, x)
    np.savez(tmp_path / "x.npz", x)
    assert main(["verify", str(path), "--inputs", str(tmp_path / "x.npz")]) == 0

    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "newer.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, "99" if name.endswith("archive_version") else old.read(name))
    with pytest.raises(ParseError, match=r"(?s)version 99.*this version of torch"):
        load(tmp_path / "newer.pt2")
    path.write_bytes(path.read_bytes()[:-100])
    assert main(["derive", str(path)]) == 2
    assert "cut off" in capsys.readouterr().err


def test_without_torch_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UnsupportedError, match=r"pip install 'symtile\[torch\]'"):
        from_torch(abs)
