"""Bad arguments are refused by name, as a `SymtileError`, before anything is written."""

import contextlib
import inspect

import numpy as np
import pytest

import symtile
from symtile import IndexingMap, Packed

X = np.zeros((4, 6), np.float32)
BYTES = np.zeros(24, np.uint8)
MAP = IndexingMap.parse("(i) -> (i, i), domain: i in [0, 3]")
PACKING = {"inner_tiles": (2, 2), "inner_dims_pos": (0, 1), "outer_dims_perm": (1, 0)}
PACKED = {"data": BYTES, "shape": (4, 6), "bits": 4}
PLANNED = {"shape": (4, 6), "dtype": "f4"}
GOOD = {
    symtile.lower: {"m": MAP, **PLANNED},
    symtile.lower(MAP, **PLANNED): {"x": X},
    symtile.transpose: {"x": X, "perm": (1, 0)},
    symtile.plan_transpose: {"perm": (1, 0), **PLANNED},
    symtile.pack: {"x": X, **PACKING},
    symtile.unpack: {"y": X.reshape(3, 2, 2, 2), "shape": (4, 6), **PACKING},
    symtile.plan_pack: PLANNED | PACKING,
    symtile.plan_unpack: PLANNED | PACKING,
    symtile.interleave: {"x": X, "factor": 4},
    symtile.deinterleave: {"y": BYTES, "factor": 4},
    symtile.plan_interleave: {"factor": 4, **PLANNED},
    symtile.plan_deinterleave: {"factor": 4, **PLANNED},
    symtile.to_layout: {"x": X, "layout": "{0,1}"},
    symtile.from_layout: {"data": BYTES, "shape": (4, 6), "layout": "{0,1}"},
    symtile.plan_layout: {"input_layout": "{0,1}", "output_layout": "T(2,2)", **PLANNED},
    symtile.padding_overhead: {"shape": (4, 6), "layout": "T(8,8)"},
    symtile.pack_bits: {"x": BYTES, "bits": 4},
    symtile.unpack_bits: {"dtype": "u1", **PACKED},
    symtile.transpose_to_bits: {"x": BYTES, "perm": (0,), "bits": 4},
    symtile.transpose_packed: {"perm": (1, 0), **PACKED},
    symtile.pack_packed: PACKED | PACKING,
    symtile.unpack_packed: PACKED | PACKING,
    symtile.interleave_packed: {"factor": 4, **PACKED},
    symtile.deinterleave_packed: {"factor": 4, **PACKED},
    symtile.transpose_padded: PACKED,
    symtile.plan_transpose_padded: {"shape": (4, 6), "bits": 4},
    Packed: {"bits": 4},
}
ODD_VALUES = [
    *[None, -1, 0, 2**70, 1.5, np.nan, True, "", "text", b"\1", {}, object(), np.float32],
    *[
        (),
        (0,),
        (-9, 9),
        (1, 1),
        (1.0, 0.0),
        (2**70, 2**70),
        ((1,), 2),
        [[1], [2, 3]],
        [None, None],
    ],
    *[(2**40, 1), np.zeros((2, 2)), np.ma.zeros((4, 6), "f4"), Packed(2), Packed(24), "O", "S0"],
]


@pytest.mark.parametrize("function", GOOD, ids=lambda f: getattr(f, "__name__", "Plan"))
def test_odd_values_work_or_raise_a_symtile_error(function):
    function(**GOOD[function])
    for name in inspect.signature(function).parameters:
        for value in ODD_VALUES:
            try:
                with contextlib.suppress(symtile.SymtileError):
                    result = function(**GOOD[function] | {name: value})
                    if isinstance(result, symtile.Plan):
                        str(result)
            except Exception as error:
                error.add_note(f"{name}={value!r}")
                raise


def read_only(x):
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: symtile.transpose(X, (0, 0)), "perm .* twice"),
        (lambda: symtile.transpose(X, (0, 2)), "perm .* axis 2"),
        (lambda: symtile.transpose(X, (0,)), "perm must have 2"),
        (lambda: (symtile.transpose(X, (1, 0)), symtile.transpose(X, (1.0, 0.0))), "perm must be"),
        (lambda: symtile.transpose(X, threads=0), "threads must be at least 1"),
        (lambda: symtile.transpose(X, out=X.copy()), r"out has shape \(4, 6\)"),
        (lambda: symtile.transpose(X, out=np.zeros((6, 4), ">f4")), "out has .* >f4"),
        (lambda: symtile.transpose(X, out=read_only(X.T.copy())), "out is read-only"),
        (lambda: symtile.transpose(X, out=X.T.tolist()), "written in place"),
        (lambda: symtile.transpose(X, out=np.ndarray((6, 4), "f4", X, 0, (0, 4))), "stride of 0"),
        (lambda: symtile.transpose(np.ma.masked_array(X)), "mask would be lost"),
        (lambda: symtile.plan_transpose((4, 6), None, "f4")(X.view("i4")), "x has .* int32"),
        (lambda: symtile.plan_transpose((4,), None, "f4", input_tiling=(2, 2)), "input_tiling"),
        (lambda: symtile.plan_transpose((4,), None, "f4", output_tiling=(0,)), "output_tiling"),
        (lambda: symtile.plan_transpose((5,), None, "u1", input_tiling=(4,))(BYTES[:7]), "8 elem"),
        (lambda: symtile.plan_transpose((4,), None, "f4", transformation="ef57"), "float64"),
        (lambda: symtile.plan_transpose((4,), None, "f8", out_dtype="f4"), "cannot turn"),
        (lambda: symtile.plan_transpose((1,) * 65, None, "f4"), "64 axes"),
        (lambda: symtile.pack(X, (2**45,)), "memory"),
        (lambda: symtile.pack(X, (4,), out=np.zeros((4, 1, 4), "f4")), "cannot hold"),
        (lambda: symtile.unpack(X, (25,), (6,)), "does not hold"),
        (lambda: symtile.interleave(X, 3), "4 rows do not fit"),
        (lambda: symtile.interleave(BYTES, 3), "must have 2"),
        (lambda: symtile.deinterleave(BYTES, 5), "multiple of 5"),
        (lambda: symtile.to_layout(X, "{1,0:T(2,2)E(4)}"), "cannot turn float32"),
        (lambda: symtile.pack_bits(BYTES, 8), "bits must be 1 to 7"),
        (lambda: symtile.pack_bits(X, 4), "cannot turn float32"),
        (lambda: symtile.unpack_bits(BYTES, (4,), 2, "int4"), "cannot turn"),
        (lambda: symtile.unpack_bits(BYTES, (4,), 2, bool), "cannot turn"),
        (lambda: symtile.unpack_bits(BYTES, (49,), 4, "u1"), "at least 25"),
        (lambda: symtile.transpose_packed(BYTES, (4, 6), None, 4, out=BYTES[:11]), "at least 12"),
        (lambda: symtile.pack_packed(BYTES, (3,), 4, (2,), padding_value=16), "does not fit 4"),
        (lambda: symtile.transpose_padded(BYTES, (4, 6), 8, input_stride=5), "shorter than a row"),
        (lambda: symtile.transpose_padded(BYTES, (4, 6), 8, out_shape=(4, 6)), "cannot hold"),
        (lambda: symtile.lower(str(MAP), (4, 6), "f4"), "IndexingMap.parse"),
        (lambda: symtile.lower(MAP, (4,), "f4"), "2 results"),
        (lambda: symtile.lower(MAP, (4, 6), "f4", sizes=(0,)), "sizes"),
        (lambda: symtile.lower(MAP, (4, 6), "u1", fill=-1), "fill -1 does not fit"),
    ],
)
def test_the_message_names_the_fault(call, message):
    with pytest.raises(symtile.SymtileError, match=f"(?s){message}") as caught:
        call()
    assert isinstance(caught.value, ValueError | TypeError)
