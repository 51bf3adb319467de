"""Blocks of real models: their values at small sizes, and their kernels at real ones."""

import functools

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

from benchmarks import blocks
from benchmarks.partitions import misfits, own_flops, traced
from symtile.graph import operations as ops
from tests.partition.runs import SMALL_BLOCKS, arguments, check_function


@pytest.mark.parametrize(
    ("name", "is_gradient", "ways"),
    [("llama", False, ("numpy", "pallas")), ("mixture", True, ("numpy", "triton"))],
)
def test_a_block_matches_jax(name, is_gradient, ways):
    block = SMALL_BLOCKS[name].gradient() if is_gradient else SMALL_BLOCKS[name]
    check_function(block.function, arguments(block.shapes), ways=ways)


@functools.cache
def two_layers():
    program = traced(blocks.llama(tokens=4096, heads=16, groups=4, hidden=5632).stacked(2))
    return program, program.partition("h100")


def dots_in(kernel):
    return sum(isinstance(x.operation, ops.Dot) for x in kernel.instructions)


def test_attention_is_one_kernel_and_its_scores_are_never_stored():
    program, partition = two_layers()
    attention = [kernel for kernel in partition.kernels if kernel.name.startswith("attention")]
    assert list(map(dots_in, attention)) == [2, 2]
    stored = [x for kernel in partition.kernels for x in kernel.outputs]
    assert not any(x.shape.count(4096) > 1 for x in stored)
    assert 0.5 < partition.flops / own_flops(program) < 1.25


def test_equal_layers_share_their_kernels():
    partition = two_layers()[1]
    names = {kernel.name for kernel in partition.kernels}
    assert len(names) <= len(partition.kernels) // 2 + 1
    assert len({id(kernel.tiling) for kernel in partition.kernels}) == len(names)
    assert partition.source("triton").count("_kernel(") == len(names)


def test_each_array_is_written_once_before_it_is_read_and_has_a_reason():
    partition = two_layers()[1]
    written, read = set(partition.inputs), set()
    for step in partition.steps:
        assert written.issuperset(step.inputs)
        assert written.isdisjoint(step.outputs)
        written.update(step.outputs)
        read.update(step.inputs)
    assert written == read.union(partition.outputs)
    first = partition.steps[0]
    assert [cut.buffer for cut in partition.cuts_of(first)] == list(first.outputs)
    sizes = (x.nbytes for step in partition.steps for x in (*step.inputs, *step.outputs))
    assert partition.bytes_moved == sum(sizes)


def test_kernels_compile_and_fit():
    def mlp(x, gain, w):
        return blocks.rms_norm(x + x @ w, gain)

    program = traced(blocks.ModelBlock(mlp, [(4096, 1024), (1024,), (1024, 1024)]))
    assert misfits(program.partition("h100")) == []
