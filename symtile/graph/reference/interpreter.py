"""Walks a flat graph, and applies one rule to each value."""

import collections
import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from symtile.dtypes import Array
from symtile.errors import ArgumentError, LimitError, UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.graph import Computation, Instruction
from symtile.graph.inline import Value, ancestors, flatten
from symtile.graph.reference.elements import convert

MAX_ARRAY_ELEMENTS = 1 << 36

Arrays: TypeAlias = Sequence[Array]


@contextlib.contextmanager
def computing() -> Iterator[None]:
    """Arithmetic as in XLA, where overflow and NaN are no errors; and no bare MemoryError."""
    try:
        with np.errstate(all="ignore"):
            yield
    except MemoryError as error:
        fix = "run the program on smaller shapes"
        raise LimitError("out of memory", cause=str(error), fix=fix) from None


@functools.singledispatch
def rule(operation: ops.Operation, instruction: Instruction, operands: Arrays) -> Array | Arrays:
    """The result of an operation, or a list of results. Each is then converted to its type."""
    raise _refusal(instruction)


def _refusal(instruction: Instruction) -> UnsupportedError:
    target = getattr(instruction.operation, "target", "")
    return UnsupportedError(
        f"cannot evaluate {instruction.label}",
        cause=f"symtile does not know what {target or instruction.opcode!r} computes",
        fix=getattr(instruction.operation, "fix", "")
        or "run an output or a fusion that does not depend on it; analysis still works",
    )


def require_size(shape: Sequence[int], instruction: Instruction) -> None:
    if math.prod(filter(None, shape)) > MAX_ARRAY_ELEMENTS:
        raise LimitError(
            f"cannot evaluate {instruction.label}, which needs an array of shape {tuple(shape)}",
            cause=f"an array may have {MAX_ARRAY_ELEMENTS:,} elements",
            fix="run the same program on smaller shapes; analysis still works",
        )


def require_evaluable(values: Iterable[Value]) -> None:
    """Refuses, before any work is done, the first value that has no known contents."""
    for value in values:
        require_size(value.type.shape, value.instruction)
        match value.operation:
            case ops.Unknown():
                raise _refusal(value.instruction)
            case ops.Contraction(maps):
                for m, operand in zip(maps, value.operands, strict=False):
                    if not (answer := m.in_bounds(operand.type.shape)):
                        raise ArgumentError(f"{m} reads outside {operand}", cause=answer.reason)
            case ops.Constant(leaves=leaves) if leaves[value.leaf] is None:
                raise UnsupportedError(
                    f"cannot evaluate {value.instruction.label}",
                    cause="the text elides its elements as {...}",
                    fix="dump with XLA_FLAGS=--xla_dump_large_constants=true, or use from_jax",
                )


def apply(instruction: Instruction, operands: Arrays) -> list[Array]:
    """The arrays that one instruction gives."""
    leaves = instruction.type.leaves
    if not any(leaf.size for leaf in leaves):
        return [np.empty(leaf.shape, leaf.dtype) for leaf in leaves]
    computed = rule(instruction.operation, instruction, operands)
    results = computed if isinstance(computed, list) else [np.asarray(computed)]
    return [convert(x, leaf.element) for x, leaf in zip(results, leaves, strict=True)]


def evaluate(
    outputs: Sequence[Value],
    inputs: Mapping[Value, Array],
    adjust: Callable[[Value, Arrays, Array], Array] | None = None,
) -> list[Array]:
    """The outputs, given the inputs that they depend on.

    `adjust(value, operands, result)` gives what to go on with in place of each result.
    """
    order = [value for value in ancestors(outputs, inputs) if value not in inputs]
    require_evaluable(order)
    uses = collections.Counter([*outputs, *(x for value in order for x in value.operands)])
    known = {value: inputs[value] for value in uses if value in inputs}
    results: list[Array] = []
    latest = -1
    with computing():
        for value in order:
            # The leaves of one instruction are neighbours in the order, and are computed once.
            if value.order != latest:
                results = apply(value.instruction, [known[x] for x in value.operands])
                latest = value.order
            known[value] = results[value.leaf]
            if adjust:
                known[value] = adjust(value, [known[x] for x in value.operands], known[value])
            for operand in value.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del known[operand]
    return [known[output] for output in outputs]


def call(body: Computation, arguments: Arrays) -> list[Array]:
    """The arrays that a computation gives."""
    graph = flatten(body)
    pairs = zip(graph.inputs, arguments, strict=True)
    return evaluate(graph.outputs, {value: convert(x, value.type.element) for value, x in pairs})


def call_on_elements(body: Computation, arguments: Arrays) -> list[Array]:
    """Applies a computation of scalars to each position of some arrays."""
    graph = flatten(body)
    shape = np.broadcast_shapes(*(np.shape(x) for x in arguments))
    broadcasts = ops.Pointwise | ops.Parameter | ops.Constant | ops.Copy
    values = ancestors(graph.outputs)
    if all(isinstance(value.operation, broadcasts) and not value.type.rank for value in values):
        return [np.broadcast_to(result, shape) for result in call(body, arguments)]
    results = [np.empty(shape, output.type.dtype) for output in graph.outputs]
    spread = [np.broadcast_to(x, shape) for x in arguments]
    for index in np.ndindex(shape):
        for result, scalar in zip(results, call(body, [x[index] for x in spread]), strict=True):
            result[index] = scalar
    return results
