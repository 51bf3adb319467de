"""Shape rules for Cholesky factorizations, triangular solves and ragged dots."""

from symtile.errors import ArgumentError
from symtile.graph import operations as ops
from symtile.graph.shapes.signature import (
    Signature,
    infer,
    require,
    require_axes,
    require_integers,
    same_element,
    without,
)
from symtile.graph.types import ArrayType, TupleType, Type


def _require_square(a: ArrayType) -> None:
    if a.kind not in ("float", "complex") or a.rank < 2 or a.shape[-1] != a.shape[-2]:
        raise ArgumentError(f"it takes square matrices of floats or complex numbers, not {a}")


@infer.register
def _cholesky(op: ops.Cholesky, signature: Signature) -> Type:
    (a,) = signature.arrays(1)
    _require_square(a)
    return TupleType((a, ArrayType("s32", a.shape[:-2]))) if op.is_lapack else a


@infer.register
def _triangular_solve(op: ops.TriangularSolve, signature: Signature) -> Type:
    a, b = signature.arrays(2)
    _require_square(a)
    is_known = op.transpose in ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")
    require(is_known, "transpose_a must be NO_TRANSPOSE, TRANSPOSE or ADJOINT")
    unknowns = without(b.shape, [b.rank - (1 if op.left_side else 2)])
    if not (same_element(a, b) and unknowns == a.shape[:-1]):
        raise ArgumentError(f"{b} is no right-hand side for {a}")
    return b


@infer.register
def _ragged_dot(op: ops.RaggedDot, signature: Signature) -> Type:
    lhs, rhs, sizes = signature.arrays(3)
    dot = op.dot
    require_integers(sizes)
    require_axes([op.ragged_axis], lhs.rank, "lhs_ragged_dims")
    is_free = op.ragged_axis not in dot.lhs_batch + dot.lhs_contracting
    require(
        is_free == (op.group_axis is not None),
        "it takes rhs_group_dims exactly when its ragged axis is neither batch nor contracting",
    )
    product = infer(dot, Signature([lhs, rhs], None)).leaves[0].shape
    leading = tuple(lhs.shape[axis] for axis in op.grouped_axes(lhs.rank)[:-1])
    if not sizes.rank or sizes.shape[:-1] not in ((), leading):
        raise ArgumentError(f"{sizes} cannot hold the group sizes of {lhs}")
    if op.group_axis is None:
        groups = sizes.shape[-1:] if op.ragged_axis in dot.lhs_contracting else ()
        return signature.accumulated(lhs, groups + product)
    named = (*dot.rhs_batch, *dot.rhs_contracting, op.group_axis)
    require_axes(named, rhs.rank, "its right batch, contracting and group axes")
    if rhs.shape[op.group_axis] != sizes.shape[-1]:
        raise ArgumentError(f"{rhs} and {sizes} differ in their number of groups")
    rows = product[: lhs.rank - len(dot.lhs_contracting)]
    return signature.accumulated(lhs, rows + without(rhs.shape, named))
