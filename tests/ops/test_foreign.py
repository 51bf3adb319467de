"""Other libraries' arrays and dtypes, and objects that are no arrays."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import symtile
from symtile import ArgumentError, ArgumentTypeError, Packed
from symtile.dtypes import ELEMENTS, as_dtype
from symtile.program import from_map
from tests.ops import oracles
from tests.ops.test_arrays import ENTRY_POINTS, FLIP, SHAPE, dtype_of, numbers
from tests.plan.support import assert_same

CALLS = {
    **ENTRY_POINTS,
    "einsum": (lambda x, out: symtile.einsum("ij->ji", x, out=out), lambda x: x.T),
    "einsum plan": (
        lambda x, out: symtile.plan_einsum("ij->ji", SHAPE, dtype=dtype_of(x))(x, out=out),
        lambda x: x.T,
    ),
}
each_call = pytest.mark.parametrize(("call", "oracle"), CALLS.values(), ids=CALLS)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@each_call
def test_backward_notices_that_out_was_written(torch, call, oracle):
    out = torch.ones(oracle(numbers()).shape)
    for _ in range(3):
        loss = (torch.ones_like(out, requires_grad=True) * out).sum()
        call(numbers(), out)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@each_call
def test_an_out_that_requires_grad_is_written_only_without_autograd(torch, call, oracle):
    out = torch.zeros(oracle(numbers()).shape, requires_grad=True)
    with pytest.raises(ArgumentError, match="requires grad"):
        call(numbers(), out)
    assert not out.any() and out._version == 0
    with torch.no_grad():
        call(numbers(), out)
    assert out.tolist() == oracle(numbers()).tolist()


@each_call
@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "float8_e5m2", "bool"])
def test_tensors_can_still_be_resized(torch, call, oracle, name):
    x = torch.ones(SHAPE).to(getattr(torch, name))
    out = torch.empty(oracle(numbers()).shape, dtype=x.dtype)
    call(x, out)
    assert out.float().tolist() == oracle(np.ones(SHAPE)).tolist()
    assert x.resize_(1000).shape == out.resize_(1000).shape == (1000,)


def test_out_is_written_where_dlpack_is_read_only(torch, monkeypatch):
    from_dlpack = np.from_dlpack
    monkeypatch.setattr(np, "from_dlpack", lambda x: np.broadcast_to(from_dlpack(x), x.shape))
    out = torch.zeros(SHAPE, dtype=torch.bfloat16).T
    symtile.transpose(numbers("bfloat16"), out=out)
    assert out.tolist() == numbers().T.tolist()


def test_tensors_without_dense_memory_are_refused(torch):
    for x in (torch.eye(2).to_sparse(), torch.empty(2, device="meta")):
        with pytest.raises(ArgumentTypeError, match="cannot be read"):
            symtile.transpose(x)


class OnlyDLPack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__
        self.x = x

    def __getitem__(self, index):
        return OnlyDLPack(self.x[index])


@each_call
def test_dlpack(call, oracle):
    assert_same(call(OnlyDLPack(numbers()), None), oracle(numbers()))


@pytest.mark.parametrize("value", [object(), None, "text", {1: 2}, {1}, iter([1])], ids=type)
@pytest.mark.parametrize(
    "call",
    [
        symtile.transpose,
        lambda x: symtile.pack(x, ()),
        lambda x: symtile.unpack(x, (), ()),
        lambda x: symtile.to_layout(x, "{}"),
        lambda x: symtile.einsum("...", x),
        lambda x: symtile.plan_transpose((), (), object)(x),
    ],
)
def test_an_object_that_is_no_array_is_refused(call, value):
    with pytest.raises(ArgumentTypeError, match="not a type of array"):
        call(value)


def test_a_sparse_matrix_is_refused():
    with pytest.raises(ArgumentTypeError, match="csr_matrix is not a type of array"):
        symtile.transpose(pytest.importorskip("scipy.sparse").csr_matrix(np.eye(2)))


def test_numbers_and_sequences_are_arrays():
    assert symtile.einsum(",i,->", Fraction(1, 2), range(4), 10**30) == 3 * 10**30


@each_call
@pytest.mark.parametrize(
    "make",
    [
        lambda **tag: np.dtype("f4", **tag),
        lambda **tag: np.dtype(object, **tag),
        lambda **tag: np.dtype([("field", np.dtype(">i2", **tag))]),
    ],
)
def test_a_result_has_the_metadata_of_its_own_input(call, oracle, make):
    symtile.clear_plan_cache()
    for tag in [{"metadata": {"unit": "m"}}, {}, {"metadata": {"unit": "s"}}] * 2:
        dtype = call(np.zeros(SHAPE, make(**tag)), None).dtype
        assert (dtype[0] if dtype.names else dtype).metadata == tag.get("metadata")


@pytest.mark.parametrize(
    "call",
    [
        lambda dtype: symtile.einsum("ij->i", np.ones((2, 2), dtype)),
        lambda dtype: symtile.plan_einsum("ij->ji", (2, 2), dtype=dtype),
        lambda dtype: symtile.pack_bits(np.ones(2, dtype), 4),
        lambda dtype: symtile.unpack_bits(b"a", (2,), 4, dtype),
        lambda dtype: symtile.from_layout(b"a", (2,), "{0:E(4)}", dtype),
    ],
)
def test_computed_elements_get_no_metadata_from_an_earlier_call(call):
    symtile.clear_plan_cache()
    call(np.dtype(np.uint8, metadata={"unit": "m"}))
    assert call(np.dtype(np.uint8)).dtype.metadata is None


def test_every_element_name_reads_as_it_is_printed():
    for name, element in ELEMENTS.items():
        if element.kind != "token" and (element.bits > 1 or hasattr(ml_dtypes, "int1")):
            assert as_dtype(name, xla=True).name == element.dtype_name


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "bf16": "bfloat16",
        "f16": "float16",
        "s8": "int8",
        "u16": "uint16",
        "c64": "complex64",
    }.items(),
)
def test_planners_and_programs_take_xlas_names(name, expected):
    assert symtile.plan_transpose(SHAPE, None, name)(numbers(expected)).dtype == expected
    assert symtile.plan_einsum("i", (2,), dtype=name).dtype == expected
    assert f"{name}[5,6]" in str(from_map(FLIP, dtype=name))


def test_names_that_count_bytes_in_numpy():
    assert [as_dtype(x) for x in ("u1", "u8", "i8", "f8")] == [
        "uint8",
        "uint64",
        "int64",
        "float64",
    ]
    for name in ("i8", "f8", "c8", "token"):
        with pytest.raises(ArgumentTypeError, match="--dtype"):
            as_dtype(name, "--dtype", xla=True)
    with pytest.raises(ArgumentError, match=r"uint8.*uint64"):
        from_map(FLIP, dtype="u8")


@pytest.mark.parametrize("name", ["bool", "int64", "bfloat16", "float8_e4m3fn", "complex64"])
def test_torch_dtypes(torch, name):
    dtype = getattr(torch, name)
    assert symtile.lower(FLIP, SHAPE, dtype)(numbers(name)).dtype == name
    assert symtile.plan_einsum("i,i", (2,), (2,), dtype=dtype).dtype == name
    assert str(from_map(FLIP, dtype=dtype)) == str(from_map(FLIP, dtype=name))


def test_planners_pack_and_unpack_with_an_out_dtype():
    x = numbers(np.uint8) % 16
    packed = symtile.lower(FLIP, SHAPE, x.dtype, out_shape=(6, 6), fill=9, out_dtype=Packed(4))(x)
    assert_same(packed, oracles.pack_bits(np.vstack([x[::-1], np.full(6, 9, np.uint8)]), 4))
    assert_same(symtile.lower(FLIP, (6, 6), Packed(4), out_dtype=np.uint8)(packed), x)
    interleaved = symtile.plan_interleave(SHAPE, 5, np.uint8, out_dtype=Packed(4))(x)
    assert_same(interleaved, oracles.pack_bits(x.T, 4))
    assert_same(symtile.plan_deinterleave(SHAPE, 5, Packed(4), out_dtype=np.uint8)(interleaved), x)
