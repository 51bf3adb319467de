"""Products of bfloat16 that take two terms in each instruction, where that changes no result.

The instruction counts subnormal factors, products and sums as zero. None of those can arise if
each factor is zero or at least 2^-56: it is then a multiple of 2^-63, so that every product and
sum is a multiple of 2^-126, which is the least normal number.
"""

import operator
from dataclasses import dataclass
from functools import cached_property

from symtile.dtypes import Array
from symtile.gemm.arithmetic import PAIR
from symtile.gemm.run import BlockedGemm
from symtile.gemm.strategy import GemmSettings
from symtile.gemm.tensors import DType, GemmProblem, Tensor
from symtile.integers import ceil_div
from symtile.jit import (
    Function,
    IrType,
    IrValue,
    NativeJob,
    Struct,
    address,
    claimed_items,
    kernel_for,
)

_LEAST_SAFE = (127 - 56) << 7
"""The bits of 2^-56."""
_LANES = 128
_CHUNK = 1 << 15
"""The elements of each operand that a thread searches at a time."""


def paired_label(product: GemmProblem, settings: GemmSettings) -> str | None:
    """The label whose terms to take in pairs, if the product and the processor gain by it."""
    cpu, operands = settings.machine.cpu, product.tensors[:2]
    # On Intel's cores, the instruction takes as long as the two that it replaces.
    pays = cpu.has("avx512bf16") and cpu.name.startswith("znver")
    is_bfloat16 = all(x.dtype.name == "bfloat16" and x.dtype.isnative for x in operands)
    is_matrix = product.rows and product.columns and min(x.size for x in operands) >= _LANES
    is_reused = product.multiplications >= settings.paired_from * sum(x.size for x in operands)
    if not (pays and is_bfloat16 and is_matrix and is_reused):
        return None
    # The innermost label whose odd term, if it has one, wastes least.
    extents = product.extents
    return min(reversed(product.depth), key=lambda x: extents[x] % 2 / extents[x], default=None)


class PairedGemm:
    """A `BlockedGemm` with two terms in each step along `label`, or one if a factor is tiny.

    An operand with an even number of adjacent terms is read as `PAIR`s. Another is paired up in a
    buffer.
    """

    def __init__(
        self, product: GemmProblem, label: str, dtype: DType, settings: GemmSettings, threads: int
    ) -> None:
        self._product, self._options = product, (dtype, settings, threads)
        left, right = (_in_pairs(x, label) for x in product.tensors[:2])
        is_odd = product.extents[label] % 2 == 1
        pairs = GemmProblem(left, right, product.out, paired=label, ends_in_half=is_odd)
        self._in_pairs = BlockedGemm(pairs, *self._options)
        self.method = self._in_pairs.method

    def run(self, left: Array, right: Array, out: Array | None = None) -> Array:
        gemm = self._one_by_one if self._has_tiny_factor(left, right) else self._in_pairs
        return gemm.run(left, right, out)

    @cached_property
    def _one_by_one(self) -> BlockedGemm:
        return BlockedGemm(self._product, *self._options)

    def _has_tiny_factor(self, left: Array, right: Array) -> bool:
        left, right = left.ravel("K"), right.ravel("K")  # Only an operand with gaps is copied.
        return bool(self._search.run(address(left), address(right)))

    @cached_property
    def _search(self) -> NativeJob:
        left, right, _ = self._product.tensors
        sizes = _OperandSizes.pack(left=left.size, right=right.size)
        threads, is_brief = self._in_pairs.threads, self._in_pairs.is_brief
        return NativeJob(kernel_for(_TinyFactorKernel()), sizes, threads, 0, is_brief)


def _in_pairs(x: Tensor, label: str) -> Tensor:
    factors = [2 if other == label else 1 for other in x.labels]
    shape = tuple(map(ceil_div, x.shape, factors))
    strides = tuple(map(operator.mul, x.strides, factors))
    is_ready = x.is_contiguous((label,)) and x.extents[label] % 2 == 0
    return Tensor(x.labels, shape, strides, PAIR if is_ready else x.dtype)


class _OperandSizes(Struct):
    left: IrValue
    right: IrValue


@dataclass(frozen=True)
class _TinyFactorKernel:
    """Gives 1 if either of two flat arrays has a number whose magnitude is between 0 and 2^-56."""

    def render(self) -> str:
        function = Function("parameters", "left", "right", "slot")
        parameters, left, right, slot = function.arguments
        sizes, vector = _OperandSizes.load(parameters), IrType("i16", _LANES)
        found = function.variable(0)
        chunks = (sizes.left.at_least(sizes.right) + (_CHUNK - 1)) // _CHUNK
        with claimed_items(slot, 1, chunks) as chunk:
            for array, size in ((left, sizes.left), (right, sizes.right)):
                start = chunk * _CHUNK
                stop, initial = (start + _CHUNK).at_most(size), function.constant(-1, vector)
                with function.do_while([start, initial]) as ((index, least), repeat_if):
                    # The last vector moves back to fit. Zeros wrap round to the greatest value.
                    x = (array + 2 * index.at_most(size - _LANES)).load_as(vector)
                    x = (x & 0x7FFF) - 1
                    index, least = index + _LANES, x.compare("ult", least).choose(x, least)
                    repeat_if(index < stop, [index, least])
                found.store(found.load() | least.compare("ult", _LEAST_SAFE - 1).any())
        return function.finish(found.load())
