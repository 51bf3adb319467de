"""Shape rules for tuples, calls, and the operations that read their operands whole."""

from symtile.errors import ArgumentError
from symtile.graph import operations as ops
from symtile.graph.shapes.arithmetic import window_positions
from symtile.graph.shapes.movement import gather_type
from symtile.graph.shapes.signature import (
    Signature,
    agree,
    as_array,
    common_shape,
    infer,
    one_or_tuple,
    require,
    require_axes,
    require_call,
    scalars,
    without,
)
from symtile.graph.types import ArrayType, TupleType, Type

_PRED = ArrayType("pred", ())
_OTHER_DOMAIN = {"f64": "c128", "c64": "f32", "c128": "f64"}


@infer.register
def _tuple(op: ops.Tuple, signature: Signature) -> Type:
    return TupleType(tuple(signature.operands))


@infer.register
def _get_tuple_element(op: ops.GetTupleElement, signature: Signature) -> Type:
    match signature.operands:
        case [TupleType(items=items)]:
            if not 0 <= op.index < len(items):
                raise ArgumentError(f"a tuple of {len(items)} has no index {op.index}")
            return items[op.index]
    raise ArgumentError("it takes one operand, a tuple")


@infer.register
def _call(op: ops.Call, signature: Signature) -> Type:
    return require_call(op.body, signature.operands)


@infer.register
def _after_all(op: ops.AfterAll, signature: Signature) -> Type:
    return ArrayType("token", ())


@infer.register
def _device_id(op: ops.DeviceId, signature: Signature) -> Type:
    return signature.declared or ArrayType("u32", ())


@infer.register
def _scan(op: ops.Scan, signature: Signature) -> Type:
    operands = signature.arrays()
    count = len(operands) - op.carries
    require(0 < count <= len(operands), "it takes one or more arrays, then num_carries carries")
    arrays, carries = operands[:count], operands[count:]
    for x in arrays:
        require_axes([op.axis], x.rank, "dimensions")
    length = arrays[0].shape[op.axis]
    require(all(x.shape[op.axis] == length for x in arrays), "its arrays differ in length")
    slices = [x.with_shape(without(x.shape, [op.axis])) for x in arrays]
    step = require_call(op.body, slices + carries)
    items = step.items if isinstance(step, TupleType) else (step,)
    results = [as_array(item, f"each result of {op.body}") for item in items]
    count = len(results) - op.carries
    if count < 0 or not all(map(agree, results[count:], carries)):
        raise ArgumentError(f"{op.body} must give the carries last")
    require(all(op.axis <= y.rank for y in results[:count]), "an output lacks the scanned axis")
    stacked = [
        y.with_shape((*y.shape[: op.axis], length, *y.shape[op.axis :])) for y in results[:count]
    ]
    outputs = [*stacked, *carries]
    is_tuple = isinstance(signature.declared, TupleType)
    return TupleType(tuple(outputs)) if is_tuple else one_or_tuple(outputs)


@infer.register
def _while(op: ops.While, signature: Signature) -> Type:
    require(len(signature.operands) == 1, "it takes one operand, its state")
    require_call(op.condition, signature.operands, _PRED)
    return require_call(op.body, signature.operands, signature.operands[0])


@infer.register
def _conditional(op: ops.Conditional, signature: Signature) -> Type:
    count = len(op.branches)
    require(
        len(signature.operands) == count + 1 > 1, "it takes an index, then one operand a branch"
    )
    index, *arguments = signature.operands
    is_index = agree(index, ArrayType("s32", ())) or (agree(index, _PRED) and count == 2)
    if not is_index:
        raise ArgumentError(f"{index} cannot choose among {count} branches")
    result = op.branches[0].root.type
    for branch, argument in zip(op.branches, arguments, strict=True):
        require_call(branch, [argument], result)
    return result


@infer.register
def _sort(op: ops.Sort, signature: Signature) -> Type:
    arrays = signature.arrays()
    require_axes([op.axis], len(common_shape(arrays)), "dimensions")
    require_call(op.comparator, [scalar for scalar in scalars(arrays) for _ in range(2)], _PRED)
    return one_or_tuple(arrays)


@infer.register
def _top_k(op: ops.TopK, signature: Signature) -> Type:
    (x,) = signature.arrays(1)
    if x.kind in ("complex", "token"):
        raise ArgumentError(f"it is not defined on {x}")
    kept = [leaf.shape[-1:] for leaf in signature.stated.leaves] if op.k is None else [(op.k,)]
    if not (kept and (0,) <= kept[0] <= x.shape[-1:]):
        raise ArgumentError(f"it cannot take that many from {x}")
    shape = x.shape[:-1] + kept[0]
    return TupleType((x.with_shape(shape), ArrayType("s32", shape)))


@infer.register
def _scatter(op: ops.Scatter, signature: Signature) -> Type:
    operands = signature.arrays(at_least=3)
    require(len(operands) % 2 == 1, "it takes arrays, then indices, then one update an array")
    count = len(operands) // 2
    arrays, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    common_shape(arrays)
    shape = common_shape(updates)
    require_axes(op.update_window_dims, len(shape), "update_window_dims")
    written = gather_type(
        op.as_gather(arrays[0].shape, shape), Signature([arrays[0], indices], None)
    )
    if written.shape != shape:
        raise ArgumentError(f"its updates must be {written}, not {updates[0]}")
    require_call(op.body, scalars(arrays + updates), one_or_tuple(scalars(arrays)))
    return one_or_tuple(arrays)


@infer.register
def _select_and_scatter(op: ops.SelectAndScatter, signature: Signature) -> Type:
    x, source, initial = signature.arrays(3)
    expected = x.with_shape(window_positions(op.window, x.shape))
    if not agree(source, expected):
        raise ArgumentError(f"its source must be {expected}, not {source}")
    require_call(op.select, scalars([x, x]), _PRED)
    require_call(op.scatter, [initial, source.with_shape(())], x.with_shape(()))
    return x


@infer.register
def _fft(op: ops.Fft, signature: Signature) -> Type:
    (x,) = signature.arrays(1)
    if op.kind not in ("FFT", "IFFT", "RFFT", "IRFFT"):
        raise ArgumentError(f"{op.kind!r} is no fft_type")
    if not 0 < len(op.lengths) <= x.rank:
        raise ArgumentError(f"fft_length needs 1 to {x.rank} entries")
    if x.kind != ("float" if op.kind == "RFFT" else "complex"):
        raise ArgumentError(f"it is not defined on {x}")
    full = x.shape[: -len(op.lengths)] + op.lengths
    half = (*full[:-1], full[-1] and full[-1] // 2 + 1)
    if x.shape != (half if op.kind == "IRFFT" else full):
        raise ArgumentError(f"fft_length does not fit {x}")
    if op.kind in ("RFFT", "IRFFT"):
        x = ArrayType(_OTHER_DOMAIN.get(x.element, "c64"), x.shape)
    return signature.accumulated(x, half if op.kind == "RFFT" else full)
