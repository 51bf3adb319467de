"""Every kind of ordinary array, through every entry point that takes one."""

import gc
import sys

import ml_dtypes
import numpy as np
import pytest

import symtile
from symtile import IndexingMap
from symtile.arrays import as_array
from tests.ops import oracles
from tests.plan.support import assert_same, forced, random_array

SHAPE = (5, 6)
FLIP = IndexingMap.parse("(i, j) -> (4 - i, j), domain: i in [0, 4], j in [0, 5]")


def zero_padded(x, shape):
    result = np.zeros(shape, x.dtype)
    result[: x.shape[0], : x.shape[1]] = x
    return result


def tiled(x):
    return zero_padded(x, (6, 8)).reshape(3, 2, 2, 4).swapaxes(1, 2)


def dtype_of(x):
    return as_array(x, "x").dtype


ENTRY_POINTS = {
    "transpose": (lambda x, out: symtile.transpose(x, (-1, -2), out=out), lambda x: x.T),
    "pack": (lambda x, out: symtile.pack(x, (2, 4), (-2, -1), out=out), tiled),
    "unpack": (
        lambda x, out: symtile.unpack(x, (27,), (6,), out=out),
        lambda x: x.reshape(-1)[:27],
    ),
    "interleave": (
        lambda x, out: symtile.interleave(x, 8, out=out),
        lambda x: zero_padded(x, (8, 6)).T.reshape(-1),
    ),
    "deinterleave": (
        lambda x, out: symtile.deinterleave(x[1], 2, out=out),
        lambda x: x[1].reshape(3, 2).T,
    ),
    "to_layout": (
        lambda x, out: symtile.to_layout(x, "T(2,4)", out=out),
        lambda x: tiled(x).reshape(-1),
    ),
    "from_layout": (
        lambda x, out: symtile.from_layout(x, (3, 10), "{0,1}", out=out),
        lambda x: x.reshape(10, 3).T,
    ),
    "lower": (lambda x, out: symtile.lower(FLIP, SHAPE, dtype_of(x))(x, out), lambda x: x[::-1]),
}
each_entry_point = pytest.mark.parametrize(
    ("call", "oracle"), ENTRY_POINTS.values(), ids=ENTRY_POINTS
)


def numbers(dtype=np.float32):
    return np.arange(1, 31).reshape(SHAPE).astype(dtype)


def unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, np.empty(x.nbytes + 1, np.uint8), 1)
    moved[...] = x
    return moved


def with_objects():
    x = np.zeros(SHAPE, np.dtype([("flag", "u1"), ("name", "O")], align=True))
    x["flag"], x["name"] = numbers("u1"), numbers(str)
    return x


ARRAYS = {
    "reversed": lambda: numbers()[::-1, ::-1],
    "broadcast": lambda: np.broadcast_to(numbers()[0], SHAPE),
    "fortran": lambda: np.asfortranarray(numbers()),
    "unaligned": lambda: unaligned(numbers("f8")),
    "field": lambda: numbers("u1,f4")["f1"],
    "subclass": lambda: numbers().view(np.recarray),
    "byte-swapped": lambda: numbers(">i4"),
    "structured": lambda: numbers("u1,f4,(2,)i2"),
    "datetime": lambda: numbers("M8[s]"),
    "bytes": lambda: numbers("S3"),
    "text": lambda: numbers("U5"),
    "variable-width text": lambda: numbers(str).astype(np.dtypes.StringDType()) * 20,
    "long double": lambda: numbers(np.longdouble),
    "bfloat16": lambda: numbers(ml_dtypes.bfloat16),
    "int4": lambda: numbers(ml_dtypes.int4),
    "objects": lambda: numbers(str).astype(object)[::-1],
    "structured objects": with_objects,
    "no bytes": lambda: np.zeros(SHAPE, []),
}


@each_entry_point
@pytest.mark.parametrize("make", ARRAYS.values(), ids=ARRAYS)
def test_any_array_into_a_new_or_a_strided_output(call, oracle, make):
    x = make()
    expected = oracle(np.asarray(x))
    result = call(x, None)
    assert type(result) is np.ndarray
    assert result.flags.c_contiguous
    assert not np.shares_memory(result, x)
    out = np.zeros((*expected.shape, 2), x.dtype)[::-1, ..., 1]
    assert call(x, out) is out
    for actual in (result, out):
        assert actual.dtype == x.dtype
        np.testing.assert_array_equal(actual, expected)


@each_entry_point
@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize("shift", [0, 1, 7])
def test_an_output_that_overlaps_the_input(call, oracle, engine, shift):
    memory = np.arange(64, dtype=np.float32)
    x = memory[:30].reshape(SHAPE)
    expected = oracle(x).copy()
    with forced(engine):
        out = call(x, memory[shift : shift + expected.size].reshape(expected.shape))
    assert_same(out, expected)


def test_packed_elements_are_transposed_in_place():
    data = random_array(np.random.default_rng(0), (18,), np.uint8)
    expected = oracles.pack_bits(oracles.unpack_bits(data, (5, 7), 4).T, 4)
    assert_same(symtile.transpose_packed(data, (5, 7), (1, 0), 4, out=data), expected)


@each_entry_point
def test_memory_mapped_files(call, oracle, tmp_path):
    np.save(tmp_path / "x.npy", numbers())
    expected = oracle(numbers())
    out = np.memmap(tmp_path / "y", np.float32, "w+", shape=expected.shape)
    assert call(np.load(tmp_path / "x.npy", mmap_mode="r"), out) is out
    assert_same(np.asarray(out), expected)


@each_entry_point
def test_references_to_objects_are_counted(call, oracle):
    held, replaced = object(), object()
    x = np.full(SHAPE, held)
    out = np.full(oracle(x).shape, replaced)
    gc.collect()
    counts = sys.getrefcount(held), sys.getrefcount(replaced)
    call(x, out)
    copies = sum(element is held for element in out.flat)
    assert copies
    assert sys.getrefcount(held) == counts[0] + copies
    assert sys.getrefcount(replaced) == counts[1] - out.size


@pytest.mark.parametrize("padding", [None, [1, 2], b"ab", np.arange(3)])
def test_any_object_may_be_the_padding_and_is_not_kept(padding):
    before = sys.getrefcount(padding)
    assert symtile.pack(np.array([1, "a", 3], object), (2,), padding_value=padding)[1, 1] is padding
    gc.collect()
    assert padding is None or sys.getrefcount(padding) == before


@each_entry_point
@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "complex64", "int8"])
def test_torch_tensors(call, oracle, name):
    torch = pytest.importorskip("torch")
    x = torch.arange(1, 31).reshape(6, 5).to(getattr(torch, name)).T
    x.requires_grad_(x.is_floating_point())
    view = as_array(x, "x")
    assert (view.ctypes.data, view.dtype.name) == (x.data_ptr(), name)
    out = torch.empty(oracle(view).shape, dtype=x.dtype)
    with torch.no_grad():
        assert call(x, out) is out
        result = call(x, None)
    assert_same(as_array(out, "out"), oracle(view))
    assert (type(result), result.dtype) == (torch.Tensor, x.dtype)
    assert_same(as_array(result, "result"), oracle(view))
    if x.requires_grad:
        with pytest.raises(symtile.ArgumentError, match="requires grad"):
            call(x, None)


def test_a_lazily_conjugated_tensor_is_read_but_not_written():
    torch = pytest.importorskip("torch")
    x = torch.tensor([1j, 2j]).conj()
    assert symtile.transpose(x).tolist() == [-1j, -2j]
    with pytest.raises(symtile.ArgumentTypeError, match="in place"):
        symtile.transpose(np.complex64([1, 2]), out=x)


@each_entry_point
@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_jax_arrays(call, oracle, name):
    x = pytest.importorskip("jax.numpy").asarray(numbers(name))
    assert as_array(x, "x").ctypes.data == x.unsafe_buffer_pointer()
    assert_same(call(x, None), oracle(numbers(name)))
    with pytest.raises(symtile.SymtileError, match="out"):
        symtile.transpose(x, (0, 1), out=x)


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview])
def test_packed_data_may_be_any_buffer(wrap):
    out = bytearray(2)
    assert symtile.transpose_packed(wrap(b"\x21\x43"), (2, 2), (1, 0), 4, out=out) is out
    assert out == b"\x31\x42"


def test_rank_zero_and_the_highest_rank():
    assert_same(symtile.transpose(np.float32(3)), np.array(3, np.float32))
    assert_same(symtile.pack(np.array(3.0), ()), np.array(3.0))
    x = np.arange(6).reshape((2, *[1] * 62, 3))
    assert_same(symtile.transpose(x), x.T)


def test_offsets_past_32_bits(tmp_path):
    """Only the pages that are touched take memory."""
    memory = np.asarray(np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=9 << 30))
    x = memory.reshape(9, -1)[:, :100]
    out = memory.reshape(128, -1)[:100, 4096:4105]
    x[...] = random_array(np.random.default_rng(0), x.shape, np.uint8)
    for engine in ("numpy", "native"):
        out[...] = 0
        with forced(engine):
            assert_same(symtile.transpose(x, out=out), x.T)
