"""The graph that is cut into kernels: a program's values, with those that are equal as one."""

from collections.abc import Collection, Hashable, Iterable, Sequence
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
from symtile.partition.scatters import scatter_as_select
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
                operands = tuple(map(self._of_value.__getitem__, value.operands))
                key = _identity(value) if _identity(value) in apart else None
                self._of_value[value] = self._vertex_of(value, operands, key)
        self.outputs = [self._of_value[value] for value in graph.outputs]
        self.opaque = list(self._results.values())
        read = [x for results in self.opaque for x in (*results[0].operands, *results)]
        self.required = dict.fromkeys([*self.sources, *read, *self.outputs])

    def vertices_of(self, values: Iterable[Value]) -> dict[Vertex, None]:
        """Those of the values that the outputs depend on."""
        wanted = set(map(_identity, values))
        return {x: None for value, x in self._of_value.items() if _identity(value) in wanted}

    def allow_updates_in_place(self, donated: Collection[Vertex]) -> None:
        """Marks each update of a slice whose operand is likely to be dead after it."""
        kept = {*self.sources, *self.outputs}.difference(donated)
        for vertex in self.vertices:
            if isinstance(vertex.value.operation, ops.DynamicUpdateSlice):
                x, update, *starts = vertex.operands
                is_dead = x not in kept and not x.is_free and x.users[-1] is vertex
                is_small = 0 < 2 * update.nbytes <= x.nbytes
                if is_dead and is_small and all(map(_is_plain_index, starts)):
                    vertex.form = self._forms.as_computed(vertex.value, in_place=True)
                    update.is_free = False

    def _vertex_of(self, value: Value, operands: tuple[Vertex, ...], key: Hashable) -> Vertex:
        """Values with one `key` are one vertex. Without a key, those that compute the same are."""
        if value.instruction.is_opaque:
            is_onto_a_fill = bool(operands) and operands[0].is_uniform
            if is_onto_a_fill and (select := scatter_as_select(value.instruction)):
                return self._replaced(flatten(select), operands, key)
            return self._opaque_results(value, operands)[value.leaf]
        key = key or (self._forms.as_computed(value), operands)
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

    def _replaced(self, graph: FlatGraph, operands: Sequence[Vertex], key: Hashable) -> Vertex:
        """The one output of `graph`, which stands for an instruction with these operands."""
        made = dict(zip(graph.inputs, operands, strict=True))
        for step in ancestors(graph.outputs):
            if step not in made:
                given = tuple(map(made.__getitem__, step.operands))
                made[step] = self._vertex_of(step, given, key if step in graph.outputs else None)
        return made[graph.outputs[0]]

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


def _is_plain_index(vertex: Vertex) -> bool:
    """Whether it is a scalar that an int64 holds."""
    return not vertex.value.type.rank and vertex.value.type.element != "u64"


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
