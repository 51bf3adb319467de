"""Traces single operators through torch's decompositions, down to operators that have rules.

That takes far less time than decomposing a whole program, since a model repeats a few operators on
a few shapes.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.backends import cudnn, mkldnn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate, map_arg
from torch.utils import _pytree as pytree

from symtile.frontends.torch.builder import NoRule
from symtile.frontends.torch.rounding import EAGER_ROUNDING
from symtile.frontends.torch.rules import rule_for

_TABLE = {op: function for op, function in decomposition_table.items() if not rule_for(str(op))}
_TABLE |= EAGER_ROUNDING
# torch has no decompositions of `<<` and `>>`, only of the functions that they stand for.
for _shift, _function in (
    (torch.ops.aten.__lshift__, torch.bitwise_left_shift),
    (torch.ops.aten.__rshift__, torch.bitwise_right_shift),
):
    _TABLE |= {_shift.Scalar: _function, _shift.Tensor: _function}


class Decompositions:
    """The graph of each distinct call, which is traced when it is first asked for."""

    def __init__(self) -> None:
        self._graphs: dict[str, Any] = {}

    def of(self, node: Any) -> Any:
        """A `GraphModule` that takes the tensors among the node's arguments, or else `NoRule`."""
        examples = map_arg((node.args, node.kwargs), lambda x: x.meta.get("val"))
        key = repr((node.target, map_aggregate(examples, _description)))
        if key not in self._graphs:
            self._graphs[key] = _decomposed(node.target, examples)
        if self._graphs[key] is None:
            raise NoRule
        return self._graphs[key]


def nodes_within(module: Any) -> Iterator[Any]:
    """The nodes of a `GraphModule`, and of those that it calls."""
    for inner in module.modules():
        yield from inner.graph.nodes if isinstance(inner, torch.fx.GraphModule) else ()


def has_mutation(module: Any) -> bool:
    """Whether a `GraphModule` updates a tensor in place."""
    # `torch.tensor(...)` leaves a `detach_`, which changes no value.
    targets = {node.target for node in nodes_within(module)} - {torch.ops.aten.detach_.default}
    schemas = (getattr(target, "_schema", None) for target in targets)
    return any(schema is not None and schema.is_mutable for schema in schemas)


def _decomposed(target: Any, examples: Any) -> Any:
    if not hasattr(target, "overloadpacket"):  # it is no operator of torch's
        return None
    leaves, structure = pytree.tree_flatten(examples)
    places = [n for n, x in enumerate(leaves) if isinstance(x, torch.Tensor)]

    def call(*tensors: Any) -> Any:
        given = dict(enumerate(leaves)) | dict(zip(places, tensors, strict=True))
        args, kwargs = pytree.tree_unflatten(given.values(), structure)
        return target(*args, **kwargs)

    def traced(function: Callable[..., Any], table: Mapping[Any, Any]) -> Any:
        trace = make_fx(function, table, "fake", _allow_non_fake_inputs=True)
        # With these libraries on, an LSTM would become one call to them.
        with mkldnn.flags(False, None, None, None), cudnn.flags(enabled=False):
            return trace(*(leaves[n].detach() for n in places))

    try:
        module = traced(call, _TABLE)
        if not has_mutation(module):
            return module if all(rule_for(str(x)) for x in _targets(module)) else None
        # torch cannot remove updates in place from among its primitives, so go one level at a time.
        module = traced(call, {target: _TABLE[target]} if target in _TABLE else {})
        module = traced(torch.func.functionalize(module), {})
    except Exception:  # a decomposition may refuse its arguments in any way
        return None
    return None if has_mutation(module) or target in _targets(module) else module


def _targets(module: Any) -> list[Any]:
    """The operators whose results are used."""
    calls = (x for x in module.graph.nodes if x.op == "call_function" and x.users)
    return [x.target for x in calls if x.target is not operator.getitem]


def _description(x: Any) -> Any:
    """All that a decomposition can know of an argument."""
    if isinstance(x, torch.Tensor):
        return x.dtype, x.device, x.shape, x.stride(), x.storage_offset()
    return x
