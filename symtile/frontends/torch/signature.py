"""Gives an `ExportedProgram`'s inputs, weights and outputs their places in a program."""

import warnings
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from symtile.arrays import as_array
from symtile.dtypes import element_of
from symtile.errors import ArgumentError, UnsupportedError
from symtile.frontends.torch.builder import TensorBuilder
from symtile.frontends.torch.decompositions import Decompositions, has_mutation, nodes_within
from symtile.frontends.torch.reader import FxReader, type_of
from symtile.graph import operations as ops
from symtile.graph.graph import Instruction
from symtile.graph.inputs import flattened
from symtile.graph.types import ArrayType
from symtile.program.program import Module

_MAX_CONSTANT_ELEMENTS = 4096
"""A tensor that is no attribute of the module is a constant up to this size, and then a weight."""

_FOLD = torch.ops.aten.unfold_backward.default
_UPDATES = (
    OutputKind.USER_INPUT_MUTATION,
    OutputKind.BUFFER_MUTATION,
    OutputKind.PARAMETER_MUTATION,
)


def read_exported_program(exported: Any, name: str) -> Module:
    """The arguments come first, and then the weights.

    The outputs are the results, and then the new value of each tensor that is updated in place.
    """
    exported = _made_explicit(exported)
    b = TensorBuilder(name)
    inputs = _read_inputs(b, exported)
    placeholders = exported.graph.find_nodes(op="placeholder")
    reader = FxReader(b, Decompositions())
    results = reader.read(exported.graph_module, [inputs.get(x) for x in placeholders])

    kinds = [spec.kind for spec in exported.graph_signature.output_specs]
    by_kind = [(kind, x) for kind, x in zip(kinds, results, strict=True) if x is not None]
    outputs = [x for kind, x in by_kind if kind is OutputKind.USER_OUTPUT]
    outputs += [x for kind, x in by_kind if kind in _UPDATES and x not in outputs]
    if not outputs:
        raise ArgumentError(f"{name} gives no tensor", fix="return the tensors that it computes")
    b.start("output", "output", None)
    outputs = [x if isinstance(x, Instruction) else b.literal(np.asarray(x)) for x in outputs]
    entry = b.graph.finish(outputs[0] if len(outputs) == 1 else b.add(ops.Tuple(), *outputs))
    return Module(name, [entry], entry)


def _made_explicit(exported: Any) -> Any:
    """The program with new values for its updates in place, and with the casts of autocast.

    torch traces it again for that, so a program that has neither is left as it is.
    """
    module = exported.graph_module
    if not (has_mutation(module) or any(map(_turns_autocast_on, nodes_within(module)))):
        return exported
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            rewritten = exported.run_decompositions({})
    except Exception as error:
        raise ArgumentError(
            "torch cannot rewrite the program's updates and casts", cause=f"{error!s:.1000}"
        ) from error
    if _count_uneven_folds(rewritten.graph_module) > _count_uneven_folds(module):
        raise UnsupportedError(
            "the program updates windows from unfold that leave gaps",
            cause="torch would rewrite that into a program that gives other values",
            fix="write through slices, or compute a new tensor",
        )
    return rewritten


def _count_uneven_folds(module: Any) -> int:
    """torch puts updated windows back by summing them, which zeroes the elements in none."""
    folds = (x.args for x in nodes_within(module) if x.target is _FOLD)
    return sum(size != step or shape[axis] % size > 0 for _, shape, axis, size, step in folds)


def _turns_autocast_on(node: Any) -> bool:
    return getattr(node.target, "__name__", "") == "wrap_with_autocast" and bool(node.args[2])


def _read_inputs(b: TensorBuilder, exported: Any) -> dict[Any, Any]:
    """The instruction for each placeholder that is an argument, a weight or a constant."""
    placeholders = exported.graph.find_nodes(op="placeholder")
    specs = dict(zip(placeholders, exported.graph_signature.input_specs, strict=True))
    given = [node for node, spec in specs.items() if spec.kind is InputKind.USER_INPUT]
    args, kwargs = pytree.tree_unflatten(given, exported.call_spec.in_spec)
    positional = pytree.tree_leaves(flattened(args))  # in the order in which `run` takes them
    inputs: dict[Any, Any] = {}
    count = 0
    for node in [*positional, *pytree.tree_leaves(flattened(list(kwargs.values())))]:
        inputs[node] = value = node.meta.get("val")
        operation: ops.Parameter
        if isinstance(value, int | float) and node in positional:
            number_type = ArrayType(element_of(np.asarray(value).dtype), ())
            operation = ops.FixedParameter(count, number_type, value)
            b.graph.add(operation, name=node.name, opcode="parameter")
        elif isinstance(value, torch.Tensor | torch.SymInt):
            operation = ops.Parameter(count, type_of(value, f"the argument {node.name}"))
            inputs[node] = b.graph.add(operation, name=node.name, opcode="parameter")
        else:
            continue
        count += 1

    tensors = exported.state_dict | exported.constants
    for node, spec in specs.items():
        tensor = tensors.get(spec.target)
        if not (node.users and isinstance(tensor, torch.Tensor)):
            continue
        array = type_of(tensor, f"the weight {spec.target}")
        is_loose = spec.kind is InputKind.CONSTANT_TENSOR and "lifted_tensor" in spec.target
        if is_loose and array.size <= _MAX_CONSTANT_ELEMENTS and not tensor.is_meta:
            constant = ops.Constant(array, (as_array(tensor.cpu(), spec.target),))
            inputs[node] = b.graph.add(constant, name=spec.target)
        else:
            weight = ops.Weight(count, array, spec.target, tensor)
            inputs[node] = b.graph.add(weight, name=spec.target, opcode="parameter")
            count += 1
    return inputs
