"""Evaluates Cholesky factorizations, triangular solves and ragged dots."""

import numpy as np

from symtile.dtypes import Array
from symtile.graph import operations as ops
from symtile.graph.graph import Instruction
from symtile.graph.reference.arithmetic import as_factor, batched_product
from symtile.graph.reference.elements import widest
from symtile.graph.reference.interpreter import Arrays, rule
from symtile.graph.reference.movement import along, as_indices


@rule.register
def _cholesky(op: ops.Cholesky, instruction: Instruction, operands: Arrays) -> Arrays:
    a = widest(operands[0]) if op.lower else widest(operands[0]).mT
    factor, status = np.zeros(a.shape, a.dtype), np.zeros(a.shape[:-2], int)
    for k in range(a.shape[-1]):
        column = a[..., k:, k] - (factor[..., k:, :k] @ factor[..., k, :k, None].conj())[..., 0]
        pivot = column[..., 0].real
        status = np.where((status == 0) & ~(pivot > 0), k + 1, status)
        factor[..., k, k] = root = np.sqrt(pivot)
        factor[..., k + 1 :, k] = column[..., 1:] / root[..., None]
    factor[status > 0] = np.nan
    if op.is_lapack:
        factor = np.where(np.tri(a.shape[-1], dtype=bool), factor, a)
    factor = factor if op.lower else factor.mT
    return [factor, status] if op.is_lapack else [factor]


@rule.register
def _triangular_solve(op: ops.TriangularSolve, instruction: Instruction, operands: Arrays) -> Array:
    a, b = map(widest, operands)
    a, lower = (a.conj() if op.transpose == "ADJOINT" else a), op.lower
    # Solving x a = b is solving a^T x^T = b^T.
    if (op.transpose != "NO_TRANSPOSE") == op.left_side:
        a, lower = a.mT, not lower
    x = np.array(b if op.left_side else b.mT)
    rows = range(a.shape[-1])
    for k in rows if lower else reversed(rows):
        solved = slice(k) if lower else slice(k + 1, None)
        x[..., k, :] -= (a[..., k, None, solved] @ x[..., solved, :])[..., 0, :]
        if not op.unit_diagonal:
            x[..., k, :] /= a[..., k, k, None]
    return x if op.left_side else x.mT


@rule.register
def _ragged_dot(op: ops.RaggedDot, instruction: Instruction, operands: Arrays) -> Array:
    lhs, rhs = (as_factor(x, instruction.result) for x in operands[:2])
    dot, result = op.dot, np.zeros(instruction.result.shape, np.result_type(lhs, rhs))
    if op.ragged_axis in dot.lhs_batch:
        return batched_product(lhs, rhs, dot)
    sizes = as_indices(operands[2])
    ends, positions = sizes.cumsum(-1), np.arange(lhs.shape[op.ragged_axis])
    grouped = op.grouped_axes(lhs.ndim)

    def members(group: int, axes: ops.Axes, rank: int) -> Array:
        """Which elements are in the group, for an array that has the grouped axes at `axes`."""
        end = ends[..., group, None]
        inside = (end - sizes[..., group, None] <= positions) & (positions < end)
        inside = inside.reshape((1,) * (len(axes) - inside.ndim) + inside.shape)
        pairs = zip(axes, inside.shape, strict=True)
        return np.asarray(inside[tuple(along(axis, rank, np.arange(n)) for axis, n in pairs)])

    if op.group_axis is None:
        rhs_axes = (dot.rhs_batch + dot.rhs_contracting)[: len(grouped)]
        for group in range(sizes.shape[-1]):
            left = np.where(members(group, grouped, lhs.ndim), lhs, 0)
            right = np.where(members(group, rhs_axes, rhs.ndim), rhs, 0)
            result[group] = batched_product(left, right, dot)
        return result
    for group in range(sizes.shape[-1]):
        product = batched_product(lhs, rhs.take([group], op.group_axis), dot).reshape(result.shape)
        np.copyto(result, product, where=members(group, tuple(range(len(grouped))), result.ndim))
    return result
