"""The calls that stand in for numpy's and einops's take their arguments."""

import numpy as np
import pytest

import symtile
from symtile import ArgumentError, ArgumentTypeError
from tests.plan.support import assert_same

X = np.arange(120, dtype=np.int8).reshape(2, 6, 10)


def test_transpose_takes_axes():
    assert_same(symtile.transpose(X, axes=(2, 0, 1)), np.transpose(X, axes=(2, 0, 1)))
    with pytest.raises(ArgumentError, match="two names"):
        symtile.transpose(X, (2, 0, 1), axes=(2, 0, 1))


@pytest.mark.parametrize("optimize", [False, True, "greedy", ["einsum_path", (0, 1)]])
@pytest.mark.parametrize("dtype", [None, np.int32, "float64"])
def test_einsum_takes_optimize_and_dtype(optimize, dtype):
    found = symtile.einsum("bij,bkj->ik", X, X, optimize=optimize, dtype=dtype)
    assert_same(found, np.einsum("bij,bkj->ik", X, X, dtype=dtype))


@pytest.mark.parametrize("equation", ["bij->jbi", "bij->bij", "bij->i", "bij,bij->bij"])
def test_einsum_widens_to_its_dtype(equation):
    operands = [X] * (1 + equation.count(","))
    wanted = np.einsum(equation, *(x.astype(np.float32) for x in operands))
    assert_same(symtile.einsum(equation, *operands, dtype=np.float32), wanted)


def test_einsum_computes_in_its_dtype_and_then_widens_to_out():
    out = np.zeros((), np.int64)
    assert symtile.einsum("bij,bij->", X, X, dtype=np.int16, out=out) is out
    assert out == np.einsum("bij,bij->", X, X, dtype=np.int16) != (X.astype(int) ** 2).sum()
    with pytest.raises(ArgumentTypeError, match="does not hold every value of float64"):
        symtile.einsum("i->", np.ones(3), dtype=np.float32)
    with pytest.raises(ArgumentTypeError, match="out asks for int64"):
        symtile.einsum("i->", np.ones(3), dtype=np.float64, out=out)


def test_einsum_gives_a_tensor_for_a_tensor():
    torch = pytest.importorskip("torch")
    x = torch.arange(6).reshape(2, 3).bfloat16()
    plan = symtile.plan_einsum("ij,kj->ik", (2, 3), (2, 3), dtype=x.dtype)
    assert torch.equal(plan(x, x), x @ x.T)
    assert torch.equal(symtile.einsum("ij->", x), x.sum())
    assert torch.equal(symtile.einsum("ij,j->i", X[0, :2, :3], x[0].char()), torch.tensor([5, 35]))
    with pytest.raises(ArgumentError, match="operand 1 requires grad"):
        symtile.einsum("ij,ij->", x, x.clone().requires_grad_())


@pytest.mark.parametrize(
    ("pattern", "sizes", "wanted"),
    [
        ("b h w -> w b h", {}, X.transpose(2, 0, 1)),
        ("b (h x) w -> x (b w) h", {"x": 3}, X.reshape(2, 2, 3, 10).transpose(2, 0, 3, 1)),
        ("... (w k) -> k ... w", {"k": 2}, X.reshape(2, 6, 5, 2).transpose(3, 0, 1, 2)),
        ("b h w -> b (h r) w", {"r": 2}, X.repeat(2, axis=1)),
    ],
)
def test_rearrange(pattern, sizes, wanted):
    found = symtile.rearrange(X, pattern, **sizes)
    assert found.flags.c_contiguous
    assert_same(found.reshape(wanted.shape), wanted)


def test_rearrange_refuses_to_reduce():
    with pytest.raises(ArgumentError, match="leaves out an axis"):
        symtile.rearrange(X, "b h w -> b h")


def test_rearrange_takes_axes_that_are_named_as_its_keywords():
    found = symtile.rearrange(X, "b (out a) (threads c) -> out threads b a c", out=3, threads=5)
    assert_same(found, X.reshape(2, 3, 2, 5, 2).transpose(1, 3, 0, 2, 4))


def test_rearrange_stacks_a_list_of_tensors():
    torch = pytest.importorskip("torch")
    x = torch.arange(6).reshape(2, 3).bfloat16()
    assert torch.equal(symtile.rearrange([x, -x], "n a b -> a (n b)"), torch.cat([x, -x], 1))
    with pytest.raises(ArgumentError, match="requires grad"):
        symtile.rearrange([x, x.clone().requires_grad_()], "n a b -> a (n b)")


def test_a_padding_value_may_be_a_tensor():
    torch = pytest.importorskip("torch")
    x = torch.tensor([3, 2, 4]).bfloat16()
    assert symtile.pack(x, (2,), padding_value=x.min()).tolist() == [[3, 2], [4, 2]]
