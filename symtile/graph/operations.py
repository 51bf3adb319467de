"""What an instruction does, as plain data. The semantics are those of XLA's operations."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from symtile.affine import IndexingMap
from symtile.indexing import Padding, WindowAxis

if TYPE_CHECKING:
    from symtile.graph.graph import Computation

Axes: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Operation:
    """The base of all operations."""


class Opaque(Operation):
    """An operation with no indexing rule: it counts as reading its operands whole."""


class Pointwise(Operation):
    """Each output element depends on the same element of each operand, or on a scalar."""


class Movement(Operation):
    """Each output element is a copy of one element of an operand."""


class Reduction(Operation):
    """Each output element combines many elements, which range variables count."""


@dataclass(frozen=True)
class Parameter(Operation):
    number: int


@dataclass(frozen=True)
class Constant(Operation):
    """The row-major elements of each leaf, or None for a leaf that the text left out."""

    leaves: tuple[tuple[complex, ...] | None, ...]


@dataclass(frozen=True)
class Iota(Operation):
    axis: int


class Tuple(Operation):
    pass


@dataclass(frozen=True)
class GetTupleElement(Operation):
    index: int


@dataclass(frozen=True)
class Call(Operation):
    """A call or a fusion."""

    body: "Computation"


@dataclass(frozen=True)
class Elementwise(Pointwise):
    """`function` is XLA's opcode, such as `"add"`, `"select"` or `"convert"`."""

    function: str


@dataclass(frozen=True)
class Compare(Pointwise):
    direction: str
    total_order: bool = False


@dataclass(frozen=True)
class ReducePrecision(Pointwise):
    exponent_bits: int
    mantissa_bits: int


class StochasticConvert(Pointwise):
    """Rounds away from zero where the second operand, as a fraction, is below the first one's."""


@dataclass(frozen=True)
class Map(Pointwise):
    body: "Computation"


class BitcastConvert(Operation):
    """The same bits as another type. The narrower type has an extra last axis."""


class Copy(Movement):
    """The first operand, unchanged. Any others only order the execution."""


class Reshape(Movement):
    pass


class Bitcast(Movement):
    """The same memory under another shape and layout."""


@dataclass(frozen=True)
class Broadcast(Movement):
    axes: Axes


@dataclass(frozen=True)
class Transpose(Movement):
    permutation: Axes


@dataclass(frozen=True)
class Reverse(Movement):
    axes: Axes


@dataclass(frozen=True)
class Slice(Movement):
    starts: tuple[int, ...]
    limits: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Concatenate(Movement):
    axis: int


@dataclass(frozen=True)
class Pad(Movement):
    padding: tuple[Padding, ...]


@dataclass(frozen=True)
class DynamicSlice(Movement):
    sizes: tuple[int, ...]


class DynamicUpdateSlice(Movement):
    pass


@dataclass(frozen=True)
class Gather(Movement):
    offset_dims: Axes
    collapsed_slice_dims: Axes
    start_index_map: Axes
    index_vector_dim: int
    slice_sizes: tuple[int, ...]
    operand_batching_dims: Axes = ()
    start_indices_batching_dims: Axes = ()


@dataclass(frozen=True)
class Reduce(Reduction):
    axes: Axes
    body: "Computation"


@dataclass(frozen=True)
class ReduceWindow(Reduction):
    window: tuple[WindowAxis, ...]
    body: "Computation"


@dataclass(frozen=True)
class Dot(Reduction):
    """With four operands, the last two are block scales of the first two."""

    lhs_contracting: Axes
    rhs_contracting: Axes
    lhs_batch: Axes = ()
    rhs_batch: Axes = ()


@dataclass(frozen=True)
class Convolution(Reduction):
    """Axes are listed as (batch, feature, spatial...), the kernel's as (output, input, ...)."""

    window: tuple[WindowAxis, ...]
    input_axes: Axes
    kernel_axes: Axes
    output_axes: Axes
    feature_groups: int = 1
    batch_groups: int = 1


@dataclass(frozen=True)
class Contraction(Reduction):
    """out[d] is the sum over s of the product of operand[k][maps[k](d, s, r)], in their domains.

    After one operand for each map comes one scalar for each runtime variable.
    """

    maps: tuple[IndexingMap, ...]


@dataclass(frozen=True)
class BatchNorm(Operation):
    """`axis` holds the features. Statistics are taken over all the other axes."""

    kind: Literal["inference", "training", "grad"]
    axis: int
    epsilon: float


@dataclass(frozen=True)
class GetDimensionSize(Opaque):
    """It is no constant, since an earlier `set-dimension-size` would change it."""

    axis: int


class AfterAll(Opaque):
    """Joins tokens into one."""


@dataclass(frozen=True)
class Scan(Opaque):
    """The operands are arrays, then the first values of `carries` carries.

    The body takes one slice of each array, then the carries. It gives one slice of each output,
    then the next carries.
    """

    axis: int
    carries: int
    reverse: bool
    body: "Computation"


@dataclass(frozen=True)
class While(Opaque):
    condition: "Computation"
    body: "Computation"


@dataclass(frozen=True)
class Conditional(Opaque):
    branches: tuple["Computation", ...]


@dataclass(frozen=True)
class Sort(Opaque):
    axis: int
    comparator: "Computation"


@dataclass(frozen=True)
class TopK(Opaque):
    """The custom call has no `k`: its result's type says how many it takes."""

    largest: bool = True
    k: int | None = None


@dataclass(frozen=True)
class Scatter(Opaque):
    update_window_dims: Axes
    inserted_window_dims: Axes
    scatter_dims_to_operand_dims: Axes
    index_vector_dim: int
    input_batching_dims: Axes
    scatter_indices_batching_dims: Axes
    body: "Computation"

    def as_gather(self, shape: tuple[int, ...], update_shape: tuple[int, ...]) -> Gather:
        """The gather that reads the elements which this scatter writes."""
        dropped = self.inserted_window_dims + self.input_batching_dims
        window = (update_shape[axis] for axis in self.update_window_dims)
        return Gather(
            self.update_window_dims,
            self.inserted_window_dims,
            self.scatter_dims_to_operand_dims,
            self.index_vector_dim,
            tuple(
                min(n, 1) if axis in dropped else next(window, 0) for axis, n in enumerate(shape)
            ),
            self.input_batching_dims,
            self.scatter_indices_batching_dims,
        )


@dataclass(frozen=True)
class SelectAndScatter(Opaque):
    window: tuple[WindowAxis, ...]
    select: "Computation"
    scatter: "Computation"


@dataclass(frozen=True)
class Fft(Opaque):
    """`kind` is FFT, IFFT, RFFT or IRFFT."""

    kind: str
    lengths: tuple[int, ...]


@dataclass(frozen=True)
class Cholesky(Opaque):
    """LAPACK's keeps the other triangle, and also gives the number of the pivot that failed."""

    lower: bool
    is_lapack: bool = False


@dataclass(frozen=True)
class TriangularSolve(Opaque):
    """`transpose` is NO_TRANSPOSE, TRANSPOSE or ADJOINT."""

    left_side: bool
    lower: bool
    unit_diagonal: bool
    transpose: str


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
        free = tuple(axis for axis in range(rank) if axis not in batch + contracting)
        axes = batch + (contracting if self.ragged_axis in contracting else free)
        return axes[: axes.index(self.ragged_axis) + 1]


@dataclass(frozen=True)
class Unknown(Opaque):
    """Anything else, such as a collective. `target` is the function of a custom call."""

    target: str = ""


class DeviceId(Unknown):
    """`replica-id` or `partition-id`, of which only the type is known."""


class SetDimensionSize(Unknown):
    """It has its first operand's type, as an axis `<=n` counts as `n`."""
