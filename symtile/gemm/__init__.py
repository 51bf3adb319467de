"""Multiplies two strided arrays, summing over the axes that the result lacks.

`tensors` describes such a contraction. It runs through `blas`, or in blocks on generated code:

1. `strategy` lists the ways to lay vectors along its axes, each with a register tile.
2. `blocking` estimates their costs, picks one, and cuts the contraction into blocks.
3. `block` prepares one shape of block: its buffers, its tables of offsets and its `kernel`.
4. `run` shares the blocks among threads, from Python or through the native `driver`.

`pairs` takes two terms of bfloat16 in each step, on processors that gain by it.
"""

from symtile.gemm.arithmetic import has_kernel
from symtile.gemm.blas import Matmul, choose_grouping, suits_matmul
from symtile.gemm.pairs import PairedGemm, paired_label
from symtile.gemm.run import BlockedGemm
from symtile.gemm.strategy import GemmSettings
from symtile.gemm.tensors import AxisView, DType, GemmProblem, Labels, Tensor

__all__ = [
    "AxisView",
    "BlockedGemm",
    "DType",
    "GemmProblem",
    "GemmSettings",
    "Labels",
    "Matmul",
    "PairedGemm",
    "Tensor",
    "choose_grouping",
    "has_kernel",
    "paired_label",
    "suits_matmul",
]
