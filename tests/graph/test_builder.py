"""Programs that are built in Python, with no text that states their types."""

import pickle

import numpy as np
import pytest

from symtile import ArgumentError, Program
from symtile.graph import operations as ops
from symtile.graph.builder import GraphBuilder
from symtile.graph.inline import flatten
from symtile.graph.reference import evaluate
from symtile.graph.types import ArrayType

ROW = ArrayType("f32", (1, 6))


def test_every_type_follows_from_the_operations():
    weight = np.arange(12, dtype=np.int8).reshape(6, 2)
    builder = GraphBuilder("layer")
    x = builder.add(ops.Concatenate(0), (builder.parameter(ROW),) * 4)
    w = builder.add(ops.Constant(ArrayType("s8", (6, 2)), (weight,)))
    y = builder.add(ops.Dot((1,), (0,)), (x, builder.add(ops.Convert("f32"), (w,))))
    builder.add(ops.Reshape((8,)), (y,))
    program, row = Program(builder.finish()), np.arange(6, dtype=np.float32)[None]
    assert program.outputs == (ArrayType("f32", (8,)),)
    expected = (row.repeat(4, 0) @ weight).ravel()
    np.testing.assert_array_equal(program.run(row)[0], expected)
    np.testing.assert_array_equal(program.analyze().run([2], row), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(program)).run(row)[0], expected)


@pytest.mark.parametrize(
    "array",
    [np.ones((6, 4), np.float32).T, np.broadcast_to(np.float32(3), (2**15, 2**15))],
    ids=["weight", "splat"],
)
def test_a_constant_is_never_copied(array):
    builder = GraphBuilder("constant")
    builder.add(ops.Constant(ArrayType("f32", array.shape), (array,)))
    (result,) = evaluate(flatten(builder.finish()).outputs, {})
    assert (result.ctypes.data, result.strides) == (array.ctypes.data, array.strides)


@pytest.mark.parametrize(
    ("operation", "count", "problem"),
    [
        (ops.Reshape((7,)), 1, "6 elements"),
        (ops.Broadcast((4, 6), (0, 1)), 1, "stretching"),
        (ops.Elementwise("plus"), 2, "no function"),
        (ops.Constant(ROW, (np.ones((6, 1)),)), 0, "cannot hold"),
    ],
)
def test_a_refused_instruction_is_not_added(operation, count, problem):
    builder = GraphBuilder("refused")
    x = builder.parameter(ROW)
    with pytest.raises(ArgumentError, match=problem):
        builder.add(operation, (x,) * count)
    assert builder.finish().instructions == (x,)


def test_parameters_are_numbered_without_gaps():
    builder = GraphBuilder("gap")
    builder.add(ops.Parameter(1, ROW))
    with pytest.raises(ArgumentError, match="needs parameter 0"):
        builder.finish()
