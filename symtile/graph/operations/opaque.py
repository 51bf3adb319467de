"""Operations with no indexing rule: loops, branches, sorts, scatters and linear algebra."""

from collections.abc import Sequence
from dataclasses import dataclass

from symtile.arguments import Shape
from symtile.errors import ArgumentError
from symtile.graph.graph import Computation, Operation, Types
from symtile.graph.operations.checks import (
    arrays,
    common_shape,
    require,
    require_call,
    require_integers,
    require_kind,
)
from symtile.graph.operations.movement import Gather
from symtile.graph.operations.reductions import Dot, window_positions
from symtile.graph.types import (
    ArrayType,
    TupleType,
    Type,
    agree,
    one_or_tuple,
    same_element,
    scalars,
)
from symtile.indexing import WindowAxis
from symtile.indexing import shapes as shape_of
from symtile.indexing.shapes import Axes, other_axes, picked, require_axes, without

_PRED = ArrayType("pred", ())
_INDEX = ArrayType("s32", ())


class Opaque(Operation):
    """An operation that counts as reading its operands whole, and is computed whole."""

    is_opaque = True


@dataclass(frozen=True)
class Unknown(Opaque):
    """Anything of which only the type is known, such as a collective.

    A `type` of None stands for the first operand's. `target` is the function of a custom call.
    `fix` is any advice for a user who tries to run it.
    """

    type: Type | None
    target: str = ""
    fix: str = ""

    def result_type(self, operands: Types) -> Type:
        return self.type or arrays(operands)[0]


@dataclass(frozen=True)
class GetDimensionSize(Opaque):
    """It is no constant, since an earlier `set-dimension-size` would change it."""

    axis: int

    def result_type(self, operands: Types) -> Type:
        (x,) = arrays(operands, 1)
        require_axes((self.axis,), x.rank, "the axis")
        require(x.shape[self.axis] < 2**31, "the size does not fit in s32")
        return _INDEX


class AfterAll(Opaque):
    """Joins tokens into one."""

    def result_type(self, operands: Types) -> Type:
        return ArrayType("token", ())


@dataclass(frozen=True)
class Scan(Opaque):
    """The operands are arrays, then the first values of `carries` carries.

    The body takes one slice of each array, then the carries. It gives one slice of each output,
    then the next carries. With `gives_tuple`, even a single result comes in a tuple.
    """

    axis: int
    carries: int
    reverse: bool
    body: Computation
    gives_tuple: bool = False

    def result_type(self, operands: Types) -> Type:
        values, axis = arrays(operands), self.axis
        count = len(values) - self.carries
        require(0 < count <= len(values), "it takes one or more arrays, then its carries")
        scanned, carries = values[:count], values[count:]
        slices = [x.with_shape(shape_of.reduce(x.shape, (axis,))) for x in scanned]
        length = scanned[0].shape[axis]
        require(all(x.shape[axis] == length for x in scanned), "its arrays differ in length")
        step = require_call(self.body, slices + carries)
        items = step.items if isinstance(step, TupleType) else (step,)
        results = [item for item in items if isinstance(item, ArrayType)]
        require(len(results) == len(items), "its body must give arrays, not nested tuples")
        count = len(results) - self.carries
        if count < 0 or not all(map(agree, results[count:], carries)):
            raise ArgumentError(f"{self.body} must give the carries last")
        slices = results[:count]
        require(all(axis <= y.rank for y in slices), "an output lacks the scanned axis")
        outputs = [y.with_shape((*y.shape[:axis], length, *y.shape[axis:])) for y in slices]
        outputs += carries
        return TupleType(tuple(outputs)) if self.gives_tuple else one_or_tuple(outputs)


@dataclass(frozen=True)
class While(Opaque):
    condition: Computation
    body: Computation

    def callees(self) -> Sequence[Computation]:
        return self.condition, self.body

    def result_type(self, operands: Types) -> Type:
        require(len(operands) == 1, "it takes one operand, its state")
        require_call(self.condition, operands, _PRED)
        return require_call(self.body, operands, operands[0])


@dataclass(frozen=True)
class Conditional(Opaque):
    branches: tuple[Computation, ...]

    def callees(self) -> Sequence[Computation]:
        return self.branches

    def result_type(self, operands: Types) -> Type:
        count = len(self.branches)
        has_arguments = count > 0 and len(operands) == count + 1
        require(has_arguments, "it takes an index, then one operand for each branch")
        index, *arguments = operands
        if not (agree(index, _INDEX) or (agree(index, _PRED) and count == 2)):
            raise ArgumentError(f"{index} cannot choose among {count} branches")
        result = self.branches[0].root.type
        for branch, argument in zip(self.branches, arguments, strict=True):
            require_call(branch, [argument], result)
        return result


@dataclass(frozen=True)
class Sort(Opaque):
    axis: int
    comparator: Computation

    def callees(self) -> Sequence[Computation]:
        return (self.comparator,)

    def result_type(self, operands: Types) -> Type:
        values = arrays(operands)
        require_axes((self.axis,), len(common_shape(values)), "the axis")
        two_of_each = [scalar for scalar in scalars(values) for _ in range(2)]
        require_call(self.comparator, two_of_each, _PRED)
        return one_or_tuple(values)


@dataclass(frozen=True)
class TopK(Opaque):
    """The `k` largest or smallest elements along the last axis, and their indices."""

    k: int
    largest: bool = True

    def result_type(self, operands: Types) -> Type:
        (x,) = arrays(operands, 1)
        require_kind(x, "pred", "signed", "unsigned", "float")
        if x.rank == 0 or not 0 <= self.k <= x.shape[-1]:
            raise ArgumentError(f"it cannot take that many from {x}")
        shape = (*x.shape[:-1], self.k)
        return TupleType((x.with_shape(shape), _INDEX.with_shape(shape)))


@dataclass(frozen=True)
class Scatter(Opaque):
    update_window_dims: Axes
    inserted_window_dims: Axes
    scatter_dims_to_operand_dims: Axes
    index_vector_dim: int
    input_batching_dims: Axes
    scatter_indices_batching_dims: Axes
    body: Computation

    def as_gather(self, shape: Shape, update_shape: Shape) -> Gather:
        """The gather that reads the elements which this scatter writes."""
        dropped = self.inserted_window_dims + self.input_batching_dims
        window = iter(picked(update_shape, self.update_window_dims))
        sizes = [min(n, 1) if axis in dropped else next(window, 0) for axis, n in enumerate(shape)]
        return Gather(
            self.update_window_dims,
            self.inserted_window_dims,
            self.scatter_dims_to_operand_dims,
            self.index_vector_dim,
            tuple(sizes),
            self.input_batching_dims,
            self.scatter_indices_batching_dims,
        )

    def result_type(self, operands: Types) -> Type:
        values = arrays(operands, at_least=3)
        require(
            len(values) % 2 == 1, "it takes arrays, then indices, then an update for each array"
        )
        count = len(values) // 2
        targets, indices, updates = values[:count], values[count], values[count + 1 :]
        shape, update_shape = common_shape(targets), common_shape(updates)
        require_axes(self.update_window_dims, len(update_shape), "update_window_dims")
        written = self.as_gather(shape, update_shape).result_type([targets[0], indices])
        if written.shape != update_shape:
            raise ArgumentError(f"its updates must be {written}, not {updates[0]}")
        require_call(self.body, scalars(targets + updates), one_or_tuple(scalars(targets)))
        return one_or_tuple(targets)


@dataclass(frozen=True)
class SelectAndScatter(Opaque):
    window: tuple[WindowAxis, ...]
    select: Computation
    scatter: Computation

    def callees(self) -> Sequence[Computation]:
        return self.select, self.scatter

    def result_type(self, operands: Types) -> Type:
        x, source, initial = arrays(operands, 3)
        expected = x.with_shape(window_positions(x.shape, self.window))
        if not agree(source, expected):
            raise ArgumentError(f"its source must be {expected}, not {source}")
        require_call(self.select, scalars([x, x]), _PRED)
        require_call(self.scatter, [initial, source.with_shape(())], x.with_shape(()))
        return x


@dataclass(frozen=True)
class Fft(Opaque):
    """`kind` is FFT, IFFT, RFFT or IRFFT. `element`, if it is set, is the result's type."""

    kind: str
    lengths: Shape
    element: str | None = None

    def result_type(self, operands: Types) -> Type:
        (x,) = arrays(operands, 1)
        if self.kind not in ("FFT", "IFFT", "RFFT", "IRFFT"):
            raise ArgumentError(f"{self.kind!r} is no kind of FFT")
        if not 0 < len(self.lengths) <= x.rank:
            raise ArgumentError(f"it needs 1 to {x.rank} lengths")
        require_kind(x, "float" if self.kind == "RFFT" else "complex")
        full = x.shape[: -len(self.lengths)] + self.lengths
        half = (*full[:-1], full[-1] // 2 + 1 if full[-1] else 0)
        if x.shape != (half if self.kind == "IRFFT" else full):
            raise ArgumentError(f"its lengths do not fit {x}")
        single, double = ("f32", "f64") if self.kind == "IRFFT" else ("c64", "c128")
        element = self.element or (double if x.element in ("f64", "c128") else single)
        return ArrayType(element, half if self.kind == "RFFT" else full)


@dataclass(frozen=True)
class Cholesky(Opaque):
    """LAPACK's keeps the other triangle, and also gives the number of the pivot that failed."""

    lower: bool
    is_lapack: bool = False

    def result_type(self, operands: Types) -> Type:
        (a,) = arrays(operands, 1)
        _require_square(a)
        return TupleType((a, _INDEX.with_shape(a.shape[:-2]))) if self.is_lapack else a


@dataclass(frozen=True)
class TriangularSolve(Opaque):
    """`transpose` is NO_TRANSPOSE, TRANSPOSE or ADJOINT."""

    left_side: bool
    lower: bool
    unit_diagonal: bool
    transpose: str

    def result_type(self, operands: Types) -> Type:
        a, b = arrays(operands, 2)
        _require_square(a)
        is_known = self.transpose in ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")
        require(is_known, "its transpose must be NO_TRANSPOSE, TRANSPOSE or ADJOINT")
        unknowns = without(b.shape, [b.rank - (1 if self.left_side else 2)])
        if not (same_element(a, b) and unknowns == a.shape[:-1]):
            raise ArgumentError(f"{b} is no right-hand side for {a}")
        return b


@dataclass(frozen=True)
class RaggedDot(Opaque):
    """A dot whose third operand cuts `ragged_axis` of the left one into groups.

    On a free axis, each group meets its own slice along `group_axis` of the right operand. On a
    contracting axis, each group gives its own result. On a batch axis, groups change nothing.
    """

    dot: Dot
    ragged_axis: int
    group_axis: int | None

    def grouped_axes(self, rank: int) -> Axes:
        """The left operand's axes along which the group sizes may vary, then the ragged axis."""
        batch, contracting = self.dot.lhs_batch, self.dot.lhs_contracting
        free = other_axes(rank, batch + contracting)
        axes = batch + (contracting if self.ragged_axis in contracting else free)
        return axes[: axes.index(self.ragged_axis) + 1]

    def result_type(self, operands: Types) -> Type:
        (lhs, rhs, sizes), dot = arrays(operands, 3), self.dot
        require_integers(sizes)
        require_axes((self.ragged_axis,), lhs.rank, "the ragged axis")
        is_free = self.ragged_axis not in dot.lhs_batch + dot.lhs_contracting
        require(
            is_free == (self.group_axis is not None),
            "it takes a group axis exactly when its ragged axis is neither batch nor contracting",
        )
        product = dot.result_type([lhs, rhs])
        leading = picked(lhs.shape, self.grouped_axes(lhs.rank)[:-1])
        if not sizes.rank or sizes.shape[:-1] not in ((), leading):
            raise ArgumentError(f"{sizes} cannot hold the group sizes of {lhs}")
        if self.group_axis is None:
            groups = sizes.shape[-1:] if self.ragged_axis in dot.lhs_contracting else ()
            return product.with_shape(groups + product.shape)
        named = (*dot.rhs_batch, *dot.rhs_contracting, self.group_axis)
        require_axes(named, rhs.rank, "the right batch, contracting and group axes")
        if rhs.shape[self.group_axis] != sizes.shape[-1]:
            raise ArgumentError(f"{rhs} and {sizes} differ in their number of groups")
        rows = product.shape[: lhs.rank - len(dot.lhs_contracting)]
        return product.with_shape(rows + without(rhs.shape, named))


def _require_square(a: ArrayType) -> None:
    if a.kind not in ("float", "complex") or a.rank < 2 or a.shape[-1] != a.shape[-2]:
        raise ArgumentError(f"it takes square matrices of floats or complex numbers, not {a}")
