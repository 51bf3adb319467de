"""Walks an FX graph, and reads each operator by its rule, or else by its decomposition."""

import operator
import os
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from symtile.arrays import as_array
from symtile.caches import bounded_cache
from symtile.dtypes import as_dtype, element_of
from symtile.errors import SymtileError, UnsupportedError
from symtile.frontends.torch.builder import NoRule, TensorBuilder
from symtile.frontends.torch.decompositions import Decompositions
from symtile.frontends.torch.rules import rule_for
from symtile.graph import operations as ops
from symtile.graph.graph import Computation, Instruction, Source
from symtile.graph.types import ArrayType, one_or_tuple

# These run the graph that is among their arguments on the arguments after it.
_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")
# The result's type has all that a rule needs to know of these.
_IGNORED_KEYWORDS = (
    *("dtype", "device", "layout", "memory_format"),
    *("non_blocking", "pin_memory", "requires_grad"),
)
_FRAME = re.compile(r'File "([^"\n]*)", line ([0-9]+)')
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


def type_of(tensor: Any, subject: str) -> ArrayType:
    """The type of a tensor, which may be a fake one."""
    if not isinstance(tensor, torch.Tensor) or not all(type(n) is int for n in tensor.shape):
        size = f"the shape {tuple(tensor.shape)}" if hasattr(tensor, "shape") else "a value"
        raise UnsupportedError(
            f"{subject} has {size}, which is symbolic",
            fix="export without dynamic_shapes, or pass example arguments, as in "
            "from_torch(exported, x). Where values decide a size, use torch.where and a mask",
        )
    if tensor.layout is not torch.strided:
        raise UnsupportedError(f"{subject} is {tensor.layout}", fix="make it dense")
    return ArrayType(_element(tensor.dtype), tuple(tensor.shape))


class FxReader:
    """Adds the instructions of FX graphs to one computation."""

    def __init__(self, builder: TensorBuilder, decompositions: Decompositions) -> None:
        self._b = builder
        self._decompositions = decompositions

    def read(self, module: Any, inputs: Sequence[Any], *, is_part: bool = False) -> Any:
        """What a `GraphModule` gives, with an instruction for each tensor.

        If the graph `is_part` of one operator, an operator in it that is not known raises `NoRule`.
        """
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            if node.op == "output":
                break
            if node.op == "get_attr":
                values[node] = self._attribute(operator.attrgetter(node.target)(module))
            elif node.op == "call_function" and node.users:
                args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
                if node.target is operator.getitem:
                    values[node] = args[0][args[1]]
                else:
                    values[node] = (self._call if is_part else self._named_call)(node, args, kwargs)
        return map_arg(node.args[0], values.__getitem__)

    def _attribute(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if value.is_meta:
            raise NoRule
        return self._b.literal(as_array(value.cpu(), "a constant"))

    def _named_call(self, node: Any, args: Any, kwargs: Any) -> Any:
        """Reads one operator of the user's program. Its result gets its name."""
        b, name = self._b, getattr(node.target, "__name__", str(node.target))
        if name in _WRAPPERS:
            place = next(n for n, x in enumerate(args) if isinstance(x, torch.fx.GraphModule))
            return self.read(args[place], args[place + 1 :])
        opcode = str(getattr(node.target, "overloadpacket", name)).removeprefix("aten.")
        b.start(node.name, opcode, _source(node))
        try:
            try:
                result = self._cond(*args) if name == "cond" else self._call(node, args, kwargs)
            except NoRule:
                result = self._opaque(node, pytree.tree_leaves((args, kwargs)))
        except SymtileError as error:
            error.message = f"{b.whole.label}: {error.message}"
            raise
        b.name_result(result)
        return result

    def _call(self, node: Any, args: Any, kwargs: Any) -> Any:
        b, example = self._b, node.meta.get("val")
        result = _types_of(example)
        if rule := rule_for(str(node.target)):
            kwargs = {key: x for key, x in kwargs.items() if key not in _IGNORED_KEYWORDS}
            b.node = node
            found = rule(b, result, *args, **kwargs)
        else:
            leaves = pytree.tree_leaves((args, kwargs))
            tensors = [x for x in leaves if isinstance(x, Instruction)]
            found = self.read(self._decompositions.of(node), tensors, is_part=True)
        return b.as_types(found, result)

    def _opaque(self, node: Any, leaves: Sequence[Any]) -> Any:
        """An instruction of which only the types are known."""
        b = self._b
        examples, structure = pytree.tree_flatten(node.meta.get("val"))
        types = [_types_of(x) for x in examples if x is not None]
        operands = [x for x in leaves if isinstance(x, Instruction)]
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        fix = "it draws random numbers; for dropout, call model.eval() first" if is_random else ""
        unknown = ops.Unknown(one_or_tuple(types), str(node.target), fix)
        parts = iter(b.parts(b.add(unknown, *operands)))
        return pytree.tree_unflatten(
            [None if x is None else next(parts) for x in examples], structure
        )

    def _cond(self, test: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
        b = self._b
        if not all(isinstance(x, Instruction) for x in (test, *operands)):
            raise NoRule
        state = b.add(ops.Tuple(), *operands)
        branches = tuple(self._branch(module, state) for module in (if_true, if_false))
        test = b.convert(b.reshape(test, ()), "pred")
        return b.parts(b.add(ops.Conditional(branches), test, state, state))

    def _branch(self, module: Any, state: Instruction) -> Computation:
        b = TensorBuilder(f"{state.name}.branch")
        inputs = b.parts(b.graph.parameter(state.type, "operands"))
        results = FxReader(b, self._decompositions).read(module, inputs)
        return b.graph.finish(b.add(ops.Tuple(), *results))


def _types_of(example: Any) -> Any:
    """The type of a node's result, or a list of them."""
    if isinstance(example, list | tuple):
        return list(map(_types_of, example))
    return None if example is None else type_of(example, "its result")


@bounded_cache(64)
def _element(dtype: Any) -> str:
    return element_of(as_dtype(dtype))


def _source(node: Any) -> Source | None:
    """The innermost module that a node is in, and the innermost line that is not torch's own."""
    modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)]
    file, line = (own or frames or [("", 0)])[-1]
    path = modules[-1].partition("@")[0] if modules else ""
    return Source(file, int(line), path) if file or path else None
