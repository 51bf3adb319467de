"""Blocks of real models: their values at small sizes, and their kernels at real ones."""

import pytest

from tests.partition.runs import SMALL_BLOCKS, arguments, check_function


@pytest.mark.parametrize(("name", "ways"), [("mixture", ("numpy", "triton"))])
def test_a_block_matches_jax(name, ways):
    block = SMALL_BLOCKS[name]
    check_function(block.function, arguments(block.shapes), ways=ways)
