"""The graph that is cut into kernels: a program's values, with those that are equal as one."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from symtile.affine import dims_of
from symtile.backends.refusals import MAX_TABLE_ELEMENTS
from symtile.graph import operations as ops
from symtile.graph.graph import Computation, Instruction
from symtile.graph.inline import FlatGraph, Value, ancestors, flatten
from symtile.graph.reference import evaluate
from symtile.kernel.body.builder import OpBuilder
from symtile.kernel.body.constants import computed_constant
from symtile.kernel.body.dialect import Dialect
from symtile.partition.forms import Form, Forms
from symtile.partition.splits import PARTIAL, split_reduction


@dataclass(eq=False, slots=True, repr=False)
class Vertex:
    """A value, and the `instructions` that all compute it. `number` grows along the data flow.

    It has one `form` in a kernel that computes it, and `input_form` in one that reads it. A vertex
    that `is_free` costs less to compute than to read, so every kernel that needs it computes it.

    A reduction that can be split has `partials`. While those are stored, `combined` stands for it.
    """

    value: Value
    operands: tuple["Vertex", ...]
    number: int
    form: Form
    input_form: Form
    instructions: list[Instruction]
    is_free: bool = False
    is_uniform: bool = False  # a constant whose elements are all the same
    users: list["Vertex"] = field(default_factory=list)
    partials: tuple["Vertex", ...] = ()
    combined: "Vertex | None" = None

    @property
    def nbytes(self) -> int:
        return self.value.type.size * max(self.value.type.bits // 8, 1)

    def __repr__(self) -> str:
        return repr(self.value)


class Dataflow:
    """The vertices of a flat graph. The values in `distinct` are taken as equal to no other.

    `sources` are in memory from the start: the inputs, and large constants. Each of `opaque` is the
    results of one instruction with no indexing rule. `required` must be stored whatever it costs.
    """

    def __init__(
        self, graph: FlatGraph, forms: Forms, cores: int, distinct: Iterable[Value]
    ) -> None:
        self._forms, self._cores = forms, cores
        self._count = 0
        apart = set(map(_identity, distinct))
        self._equal: dict[Hashable, Vertex] = {}
        self._stages: dict[Hashable, Vertex] = {}  # the same, for the steps of split reductions
        self._results: dict[int, list[Vertex]] = {}
        self.vertices: list[Vertex] = []
        self._of_value = {value: self._new(value, ()) for value in graph.inputs}
        self.inputs = list(self._of_value.values())
        self.sources = list(self.inputs)
        for value in ancestors(graph.outputs):
            if value not in self._of_value:
                self._of_value[value] = self._vertex_of(value, _identity(value) in apart)
        self.outputs = [self._of_value[value] for value in graph.outputs]
        self.opaque = list(self._results.values())
        read = [x for results in self.opaque for x in (*results[0].operands, *results)]
        self.required = dict.fromkeys([*self.sources, *read, *self.outputs])

    def vertices_of(self, values: Iterable[Value]) -> dict[Vertex, None]:
        """Those of the values that the outputs depend on."""
        wanted = set(map(_identity, values))
        return {x: None for value, x in self._of_value.items() if _identity(value) in wanted}

    def _vertex_of(self, value: Value, is_distinct: bool) -> Vertex:
        operands = tuple(map(self._of_value.__getitem__, value.operands))
        if value.instruction.is_opaque:
            return self._opaque_results(value, operands)[value.leaf]
        key = _identity(value) if is_distinct else (self._forms.as_computed(value), operands)
        if (vertex := self._equal.get(key)) is not None:
            if not value.is_constant:
                vertex.instructions.append(value.instruction)
            return vertex
        is_reduction = isinstance(value.operation, ops.Reduction)
        stages = split_reduction(value, self._cores) if is_reduction else None
        split = self._inlined(stages, value, operands) if stages else ((), None)
        vertex = self._equal[key] = self._new(value, operands)
        vertex.partials, vertex.combined = split
        for operand in operands:
            operand.users.append(vertex)
        if _is_large_table(value):
            vertex.is_free = False
            self.sources.append(vertex)
        else:
            self.vertices.append(vertex)
        return vertex

    def _opaque_results(self, value: Value, operands: tuple[Vertex, ...]) -> list[Vertex]:
        if value.order not in self._results:
            self._results[value.order] = [
                self._new(
                    Value(value.instruction, value.operands, n, x, value.order, False), operands
                )
                for n, x in enumerate(value.instruction.type.leaves)
            ]
        return self._results[value.order]

    def _inlined(
        self, stages: Computation, value: Value, operands: Sequence[Vertex]
    ) -> tuple[tuple[Vertex, ...], Vertex]:
        """The partial results of a split reduction, and what then gives `value`."""
        graph = flatten(stages)
        made = dict(zip(graph.inputs, operands, strict=True))
        for step in ancestors(graph.outputs):
            if step not in made:
                given = tuple(map(made.__getitem__, step.operands))
                key = self._forms.as_computed(step), given
                known = self._equal.get(key) or self._stages.get(key)
                made[step] = self._stages[key] = known or self._new(step, given)
        name = value.instruction.name + PARTIAL
        partials = tuple(x for step, x in made.items() if step.instruction.name == name)
        return partials, made[graph.outputs[value.leaf]]

    def _new(self, value: Value, operands: tuple[Vertex, ...]) -> Vertex:
        self._count += 1
        operation, as_input = value.operation, self._forms.as_input(value)
        is_given = isinstance(operation, ops.Parameter | ops.Opaque)
        form = as_input if is_given else self._forms.as_computed(value)
        vertex = Vertex(value, operands, self._count, form, as_input, [value.instruction])
        if isinstance(operation, ops.Constant):
            vertex.is_free, vertex.is_uniform = True, value.type.size == 1
        elif isinstance(operation, ops.Broadcast) and value.type.size > operands[0].value.type.size:
            vertex.is_free, vertex.is_uniform = True, operands[0].is_uniform
        elif value.is_constant and all(x.is_free for x in operands):
            keeps = isinstance(operation, ops.Pointwise | ops.Reshape | ops.Broadcast | ops.Copy)
            vertex.is_uniform = keeps and all(x.is_uniform for x in operands)
            # Arithmetic on indices folds into a kernel's masks and addresses.
            is_index = value.type.kind != "float" and not isinstance(operation, ops.Reduction)
            is_moved = isinstance(operation, ops.Movement | ops.Iota)
            is_mask = isinstance(operation, ops.Elementwise) and operation.function == "select"
            vertex.is_free = vertex.is_uniform or is_index or is_moved or is_mask
        return vertex


def _identity(value: Value) -> tuple[int, int]:
    """The same for an output's copy of a value, which has the layout that callers see."""
    return value.order, value.leaf


def _is_large_table(value: Value) -> bool:
    """Whether it is a constant that a kernel can neither compute nor hold in its source."""
    if not isinstance(value.operation, ops.Constant):
        return False
    if value.operation.leaves[value.leaf] is None:
        return True
    if value.type.size <= MAX_TABLE_ELEMENTS:
        return False
    (table,), index = evaluate([value], {}), dims_of(value.type.shape)
    return computed_constant(OpBuilder(Dialect()), table, index, value.type.element) is None
