"""A floor under the time of a step that has no tiling: a library call, a sort, a collective."""

import math
from collections import defaultdict
from collections.abc import Sequence

from symtile.graph import operations as ops
from symtile.graph.backend_config import as_counts, backend_config
from symtile.graph.graph import Instruction
from symtile.graph.inline import Value, ancestors
from symtile.graph.types import ArrayType
from symtile.integers import ceil_div
from symtile.tuning import Device

_GEMM_AXES = ("gemm_backend_config", "dot_dimension_numbers", "lhs_contracting_dimensions")
_READS_A_PART = ops.Slice | ops.DynamicSlice | ops.Gather


def floor_seconds(outputs: Sequence[Value], device: Device) -> float:
    """A launch, and the longer of the bytes at full bandwidth and the products at the peak rate."""
    arithmetic = sum(
        _flops(value.instruction) / _peak_flops(value.operand_types[0], device)
        for value in ancestors(outputs)
        if value.leaf == 0 and value.operands
    )
    return device.launch_seconds + max(least_bytes(outputs) / device.memory_bandwidth, arithmetic)


def least_bytes(outputs: Sequence[Value]) -> int:
    """What any step that computes `outputs` from their parameters must read and write."""
    written = [_written_part(value) for value in outputs if not _is_workspace(value)]
    bits = _bits_read(ancestors(outputs), outputs) + sum(x.type.size * x.type.bits for x in written)
    return ceil_div(bits, 8)


def written_in_place(output: Value) -> Value:
    """The update, if `output` only writes that over a part of an input. Or else `output`."""
    value = _before_bitcasts(output)
    if not isinstance(value.operation, ops.DynamicUpdateSlice):
        return output
    target, update = value.operands[:2]
    return update if isinstance(_before_bitcasts(target).operation, ops.Parameter) else output


def _before_bitcasts(value: Value) -> Value:
    while isinstance(value.operation, ops.Bitcast):
        value = value.operands[0]
    return value


def _written_part(output: Value) -> Value:
    """A scatter writes no more than its updates."""
    value = _before_bitcasts(output)
    if isinstance(value.operation, ops.Scatter):
        return min(value, value.operands[-1], key=lambda x: x.type.size)
    return output


def _is_workspace(value: Value) -> bool:
    """cuBLAS and cuDNN give their scratch bytes as a last result."""
    is_last = 0 < value.leaf == len(value.instruction.type.leaves) - 1
    is_library = library_name(value.instruction).startswith(("__cublas", "__cudnn"))
    return is_library and is_last and value.type.rank == 1 and value.type.bits == 8


def _bits_read(values: Sequence[Value], outputs: Sequence[Value]) -> int:
    """Each input counts once, and only as far as its largest reader takes it."""
    copied = (x for x in map(_before_bitcasts, outputs) if isinstance(x.operation, ops.Parameter))
    elements = defaultdict(int, {value: value.type.size for value in copied})
    for reader in (x for x in values if not isinstance(x.operation, ops.Bitcast)):
        for number, operand in enumerate(reader.operands):
            source, count = _before_bitcasts(operand), operand.type.size
            if number == 0 and isinstance(reader.operation, _READS_A_PART | ops.Scatter):
                count = min(count, _written_part(reader).type.size)
            if isinstance(source.operation, ops.Parameter):
                elements[source] = max(elements[source], count)
    return sum(count * value.type.bits for value, count in elements.items())


def library_name(instruction: Instruction) -> str:
    """The target of a custom call, or nothing."""
    return instruction.operation.target if isinstance(instruction.operation, ops.Unknown) else ""


def _flops(x: Instruction) -> int:
    """Those of a dot or a convolution, also where cuBLAS or cuDNN runs it."""
    match x.operation:
        case ops.Dot(contracting):
            return _dot_flops(x, contracting)
        case ops.Convolution(kernel_axes=axes):
            return _convolution_flops(x.result, x.operand_types[1], axes[0])
    name = library_name(x)
    if name.startswith("__cublas") and x.type.leaves:
        contracting = as_counts(backend_config(x, *_GEMM_AXES)) or ()
        return _dot_flops(x, contracting)
    if name.startswith("__cudnn$conv") and x.type.leaves and len(x.operand_types) >= 2:
        first, second = x.operand_types[:2]
        result, weights = x.result, second
        if "BackwardFilter" in name:
            result, weights = second, x.result
        elif "BackwardInput" in name:
            result = first
        if weights.rank:  # cuDNN's filters have their output features as the major axis
            return _convolution_flops(result, weights, weights.physical_layout.minor_to_major[-1])
    return 0


def _dot_flops(x: Instruction, contracting: Sequence[int]) -> int:
    shape = x.operand_types[0].shape
    return 2 * x.result.size * math.prod(n for axis, n in enumerate(shape) if axis in contracting)


def _convolution_flops(result: ArrayType, weights: ArrayType, feature_axis: int) -> int:
    return 2 * result.size * weights.size // max(weights.shape[feature_axis], 1)


def _peak_flops(operand: ArrayType, device: Device) -> float:
    """Matrix units run at most twice as fast on 8 bits as on 16, and no faster on more."""
    return device.matrix_flops * (2 if operand.bits <= 8 else 1)
