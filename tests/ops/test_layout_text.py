"""Layouts with L(n), E(n) and XLA's other parts."""

import numpy as np
import pytest

import symtile
from symtile import ArgumentError, ParseError, UnsupportedError, indexing
from symtile.indexing.layouts import as_layout

X = np.arange(1, 7, dtype=np.uint8).reshape(2, 3)


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("{1,0:L(4)}", [1, 2, 3, 4, 5, 6, 0, 0]),
        ("{0,1:L(3)S(1)}", [1, 4, 2, 5, 3, 6]),
        ("{1,0:T(2,2)L(5)E(8)S(1)}", [1, 2, 4, 5, 3, 0, 6, 0, 0, 0]),
        ("{1,0:D(D,D)#(u32)*(u32)E(0)}", [1, 2, 3, 4, 5, 6]),
        ("{1,0:L(8)E(4)}", [0x21, 0x43, 0x65, 0]),
        ("{0,1:L(7)E(16)}", [1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6, 0, 0, 0]),
    ],
)
def test_buffers(layout, expected):
    data = symtile.to_layout(X, layout)
    assert data.tolist() == expected
    np.testing.assert_array_equal(symtile.from_layout(data, X.shape, layout), X)
    read = symtile.load_hlo(f"x = u8[2,3]{layout} parameter(0)").inputs[0].layout
    assert read == as_layout(layout, 2) == as_layout(str(read), 2)


def test_bools_of_32_bits():
    x, layout = np.random.default_rng(0).random((8, 256)) < 0.5, "{1,0:T(8,128)E(32)}"
    data = symtile.to_layout(x, layout)
    np.testing.assert_array_equal(data.view("<u4"), x.reshape(8, 2, 128).swapaxes(0, 1).ravel())
    plan = symtile.plan_layout(x.shape, bool, input_layout=layout, output_layout="{0,1:E(16)}")
    np.testing.assert_array_equal(plan(data).view("<u2"), x.T.ravel())


@pytest.mark.parametrize("tiles", ["", "T(2)", "T(*,4)", "T(2,2)(2,1)", "T(2,*,2,2)", "T(3)(*,2)"])
@pytest.mark.parametrize("shape", [(), (5,), (3, 5), (2, 3, 5), (0, 3)])
def test_a_tail_only_adds_zeros_at_the_end(shape, tiles):
    x = np.arange(1, 1 + np.prod(shape, dtype=int), dtype=np.int16).reshape(shape)
    unpadded = symtile.to_layout(x, tiles)
    expected = np.pad(unpadded, (0, -unpadded.size % 7))
    np.testing.assert_array_equal(symtile.to_layout(x, f"{tiles}L(7)"), expected)
    assert indexing.physical_shape(shape, f"{tiles}L(7)") == (expected.size // 7, 7)


def test_a_tail_counts_as_padding():
    assert symtile.padding_overhead((8, 128), "{1,0:T(8,128)L(4096)}") == 3


@pytest.mark.parametrize(
    ("dtype", "layout", "error", "problem"),
    [
        ("f2", "{1,0:E(32)}", ArgumentError, r"leave E\(32\) out"),
        ("i1", "{1,0:E(32)}", ArgumentError, r"leave E\(32\) out"),
        ("u2", "{1,0:E(8)}", ArgumentError, r"leave E\(8\) out"),
        ("u1", "{1,0:T(2,2)SC(0:1)(1:2)}", UnsupportedError, r"SC\(0:1\)\(1:2\)"),
        ("u1", "{1,0:D(D,C)P(u8[6]{0:T(2)})}", UnsupportedError, r"D\(D,C\)P"),
        ("u1", "{1,0:L(2)L(3)}", ParseError, "not a layout"),
        ("u1", "{1,0:T(2,x)}", ParseError, "not a layout"),
    ],
)
def test_refusals(dtype, layout, error, problem):
    with pytest.raises(error, match=problem):
        symtile.to_layout(X.astype(dtype), layout)
