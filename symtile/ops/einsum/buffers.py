"""How a kernel reaches one block of an array: in place, or in a buffer that the runtime fills."""

from dataclasses import dataclass

import numpy as np

from symtile.dtypes import Array
from symtile.jit import Function, address, kernel_for
from symtile.ops.einsum.arithmetic import Arithmetic, converts
from symtile.ops.einsum.equation import Labels
from symtile.ops.einsum.tensors import DType, Tensor
from symtile.runtime import Copy, Loop, Schedule

_CONVERTED_AT_ONCE = 16


class Access:
    """The kernel sees `tensor`, in a buffer of `nbytes`. As it stands, the array itself."""

    nbytes = 0

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def transfer(self, array: Array, start: int, buffer: Array) -> None:
        """Packs the block at byte `start` of an operand, or scatters that of a result."""


class Rearranged(Access):
    """A dense buffer with the labels in `order`."""

    def __init__(self, array: Tensor, order: Labels, *, is_result: bool) -> None:
        super().__init__(array.like(order, array.dtype))
        self.nbytes, self._is_result = self.tensor.nbytes, is_result
        source, target = (self.tensor, array) if is_result else (array, self.tensor)
        loops = [
            Loop(extent, 8 * source.stride_of[label], 8 * target.stride_of[label])
            for label, extent in array.extents.items()
        ]
        copy = Copy(tuple(loops), 8 * array.dtype.itemsize)
        self._copy = Schedule([copy], threads=1, engine="native")

    def transfer(self, array: Array, start: int, buffer: Array) -> None:
        if self._is_result:
            self._copy.run(buffer, array, (), 0, start)
        else:
            self._copy.run(array, buffer, (), start)


@dataclass(frozen=True)
class _ConversionKernel:
    """`kernel(source, target, count)`, from or to float32. `count` is rounded up to vectors."""

    source: DType
    target: DType

    def render(self) -> str:
        function = Function("source", "target", "count")
        source, target, count = function.arguments
        arithmetic = Arithmetic(function, np.dtype(np.float32))
        with function.loop(0, count, _CONVERTED_AT_ONCE) as n:
            pointer = (source + n * self.source.itemsize).pointer()
            x = arithmetic.load(pointer, self.source, _CONVERTED_AT_ONCE)
            arithmetic.store((target + n * self.target.itemsize).pointer(), self.target, x)
        return function.finish()


class Converted(Access):
    """A dense buffer of `dtype`. Elements pass through a stage behind it, in their own dtype."""

    def __init__(self, array: Tensor, order: Labels, dtype: DType, *, is_result: bool) -> None:
        super().__init__(array.like(order, dtype))
        self._stage, self._is_result = Rearranged(array, order, is_result=is_result), is_result
        room = array.size + -array.size % _CONVERTED_AT_ONCE
        self._start = room * dtype.itemsize
        self.nbytes = self._start + room * array.dtype.itemsize
        dtypes = (dtype, array.dtype) if is_result else (array.dtype, dtype)
        has_kernel = converts(array.dtype, dtype)
        self._kernel = kernel_for(_ConversionKernel(*dtypes)) if has_kernel else None

    def transfer(self, array: Array, start: int, buffer: Array) -> None:
        wide = buffer[: self.tensor.nbytes].view(self.tensor.dtype)
        stage = buffer[self._start :]
        narrow = stage[: self._stage.nbytes].view(array.dtype)
        if self._is_result:
            self._convert(wide, narrow)
            self._stage.transfer(array, start, stage)
        else:
            self._stage.transfer(array, start, stage)
            self._convert(narrow, wide)

    @np.errstate(all="ignore")  # Each thread has its own state.
    def _convert(self, source: Array, target: Array) -> None:
        if self._kernel:
            self._kernel.call(address(source), address(target), source.size, 0, 0)
        else:
            target[...] = source
