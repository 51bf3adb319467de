"""Casts in the same pass, packed elements of any width, and words, against numpy and ml_dtypes."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest

import symtile
from symtile import ArgumentError, ArgumentTypeError, Packed, UnsupportedError
from symtile.program.plan_program import plan_program
from tests.plan.support import assert_same, forced

FLOAT8 = ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e4m3", "e3m4", "e4m3b11fnuz"]
NARROW = [np.dtype(x) for x in ("bfloat16", "float16", *(f"float8_{x}" for x in FLOAT8))]
FLOAT32, BFLOAT16 = np.dtype("float32"), np.dtype(ml_dtypes.bfloat16)


def every_value(dtype):
    """Each bit pattern. For float32: each at, just under and just over a tie of a narrower type."""
    if dtype.itemsize < 4:
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    return np.concatenate([ties - 1, ties, ties + 1]).view(dtype)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        *((FLOAT32, x) for x in NARROW),
        *((x, FLOAT32) for x in NARROW),
        *itertools.permutations(NARROW[:4], 2),
    ],
    ids=str,
)
def test_kernels_round_every_value_as_ml_dtypes_does(source, target):
    x = every_value(source)
    with np.errstate(all="ignore"):
        wanted = x.astype(target)
        is_nan = np.isnan(wanted)
    with forced("native"):
        found = symtile.transpose(x, out_dtype=target)
    assert_same(found[~is_nan], wanted[~is_nan])
    with np.errstate(all="ignore"):
        assert np.isnan(found[is_nan]).all()


LAYOUT = "{0,1:T(8,4)(2,1)}"
CALLS = {
    "transpose": lambda x, **more: symtile.transpose(x, **more),
    "pack": lambda x, **more: symtile.pack(x, (8, 3), padding_value=1.5, **more),
    "unpack": lambda x, **more: symtile.unpack(x.reshape(4, 5, 4, 8), (15, 37), (4, 8), **more),
    "to_layout": lambda x, **more: symtile.to_layout(x, LAYOUT, **more),
    "from_layout": lambda x, **more: symtile.from_layout(x.reshape(-1), (19, 30), LAYOUT, **more),
    "interleave": lambda x, **more: symtile.interleave(x, 24, **more),
    "deinterleave": lambda x, **more: symtile.deinterleave(x.reshape(-1), 4, 3, **more),
    "rearrange": lambda x, **more: symtile.rearrange(x, "(a b) c -> b (c a)", a=4, **more),
}


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize("name", CALLS)
def test_each_layout_call_casts(name, engine):
    x = np.random.default_rng(0).standard_normal((20, 32), np.float32)
    wanted = CALLS[name](x.astype(BFLOAT16))
    with forced(engine):
        assert_same(CALLS[name](x, out_dtype="bf16"), wanted)
        out = np.zeros_like(wanted)
        assert_same(CALLS[name](x, out=out, out_dtype=BFLOAT16), wanted)


@pytest.mark.parametrize("name", CALLS)
def test_a_tensor_gives_a_tensor(name):
    torch = pytest.importorskip("torch")
    x = torch.randn(20, 32, generator=torch.Generator().manual_seed(0))
    result, wanted = CALLS[name](x, out_dtype=torch.bfloat16), CALLS[name](x.bfloat16())
    assert result.dtype == torch.bfloat16
    assert torch.equal(result, wanted)


def test_packed_tensors():
    torch = pytest.importorskip("torch")
    x = torch.arange(-4, 4).repeat(4)
    words = symtile.pack_bits(x, 3).view(torch.int32)
    assert torch.equal(symtile.unpack_bits(words, (32,), 3, torch.int64), x)
    assert type(symtile.unpack_bits(words, (8,), 4, "int4")) is np.ndarray  # torch has no int4.


@pytest.mark.parametrize("dtypes", [("f8", "f4"), ("i4", "f4"), ("f4", "i1"), (">f4", "f2")])
def test_other_casts_are_refused(dtypes):
    with pytest.raises(ArgumentTypeError, match="cast between float32"):
        symtile.transpose(np.zeros(3, dtypes[0]), out_dtype=dtypes[1])


def packed_by_python(rows, bits):
    """Each row as one integer, in as many bytes as it needs."""
    numbers = (sum(x % 2**bits << bits * i for i, x in enumerate(row)) for row in rows.tolist())
    size = -(-rows.shape[1] * bits // 8)
    return np.frombuffer(b"".join(number.to_bytes(size, "little") for number in numbers), np.uint8)


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize("bits", range(1, 8))
def test_any_width_packs_and_unpacks(bits, engine):
    aligned, shape = bits % 2 == 0, (7, 1301 if engine == "numpy" else 131)
    signed = np.random.default_rng(bits).integers(-(2**bits) // 2, 2**bits // 2, shape)
    wanted = packed_by_python(signed if aligned else signed.reshape(1, -1), bits)
    with forced(engine):
        data = symtile.pack_bits(signed.astype(np.int8), bits, row_aligned=aligned)
        assert_same(data, wanted)
        for dtype in ("int8", "uint8", "int32", "uint16"):
            values = signed if dtype.startswith("int") else signed % 2**bits
            found = symtile.unpack_bits(data, shape, bits, dtype, row_aligned=aligned)
            assert_same(found, values.astype(dtype))


def test_six_bit_floats():
    x = np.arange(64, dtype=np.uint8).view(ml_dtypes.float6_e2m3fn).reshape(8, 8)
    data = symtile.transpose_packed(symtile.pack_bits(x, 6), (8, 8), (1, 0), 6)
    assert_same(symtile.unpack_bits(data, (8, 8), 6, x.dtype), x.T)


@pytest.mark.parametrize("word", ["int32", "uint32", "int16", "int8", "uint64"])
def test_packed_data_may_be_words(word):
    x = np.random.default_rng(0).integers(0, 16, (8, 32), np.uint8)
    words = symtile.pack_bits(x, 4).view(word).reshape(8, -1)
    assert_same(symtile.unpack_bits(np.asfortranarray(words), x.shape, 4, "uint8"), x)
    for out in (np.zeros_like(words), np.zeros_like(words, order="F")):
        assert symtile.pack_bits(x, 4, out=out) is out
        assert_same(out, words)


@pytest.mark.parametrize("data", [[0x21, 0x43], np.zeros(2, ">i4"), np.zeros(2, np.float32)])
def test_what_only_looks_like_words_is_refused(data):
    with pytest.raises(ArgumentError, match="in words such as int32"):
        symtile.unpack_bits(data, (4,), 4, "uint8")


@pytest.mark.parametrize(
    ("dtype", "out_dtype"), [("f32", "bf16"), ("f16", "f32"), (Packed(4), "int8")], ids=str
)
def test_a_plan_that_casts_verifies_pickles_and_has_a_program(dtype, out_dtype):
    plan = symtile.plan_pack((10, 12), (4, 8), dtype, out_dtype=out_dtype)
    assert plan.verify().elements == 192
    x = np.arange(plan.input_size).astype(plan.input_storage.dtype)
    x = x if isinstance(dtype, Packed) else x.reshape(10, 12) / x.dtype.type(7)
    assert_same(pickle.loads(pickle.dumps(plan))(x), plan(x))
    program = plan_program(plan, 32)
    (words,) = program.run(x.view(program.inputs[0].dtype).reshape(program.inputs[0].shape))
    assert words.tobytes() == plan(x).tobytes()


def test_elements_that_straddle_bytes_verify_but_have_no_program():
    plan = symtile.plan_pack((10, 12), (3, 5), Packed(3), padding_value=5)
    assert plan.verify().elements == 180
    with pytest.raises(UnsupportedError, match="1, 2 or 4 bits"):
        plan.source("triton")
