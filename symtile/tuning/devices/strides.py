"""How the address of a load or a store moves along each axis of a kernel, whatever the tile."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symtile.affine import Expr, Kind, Var, safe_dtype, weighted_sum
from symtile.graph.types import ArrayType
from symtile.integers import ceil_div
from symtile.kernel.body import ir
from symtile.kernel.body.axes import KernelAxis

_MOST_PROBES = 4096
_SAMPLES = 512


class AxisStride(NamedTuple):
    """Every `unit` positions along `axis`, the address moves by `elements`, `count` times in a row.

    A reshape gives an axis several: `x[i // 80, j, i % 80]` has one of unit 1 and one of unit 80.
    `elements` is infinite where a table of offsets decides the address. After a roll, the first
    move comes early, at the position `phase`.
    """

    axis: KernelAxis
    unit: int
    count: int  # type: ignore[assignment]  # it hides the tuple's own method
    elements: float
    phase: int = 0


class AddressPattern(NamedTuple):
    """The strides that are not 0, the shortest first.

    Every contiguous run starts at a multiple of `alignment` elements, if tiles do. `share` is the
    part of the points that pass the mask of a pad or a concatenation.
    """

    strides: tuple[AxisStride, ...]
    alignment: int
    share: float


def address_pattern(
    access: ir.Load | ir.Store, axes: Sequence[KernelAxis], offsets: Mapping[Var, ir.Offset]
) -> AddressPattern:
    """The pattern of `access`, in a kernel with these `axes` and runtime `offsets`."""
    address = _flat_address(access.index, access.array.type)
    runtime = [v for v in address.variables if v.kind is Kind.RUNTIME]
    gathered = {x for v in runtime for x in (*offsets[v].lanes, *offsets[v].counters)}
    strides: list[AxisStride] = []
    for axis in axes:
        if not gathered.isdisjoint(axis.position.variables):
            strides.append(AxisStride(axis, 1, axis.extent, math.inf))
        elif not address.variables.isdisjoint(axis.position.variables):
            strides += [x for x in strides_along(address, axis) if x.elements]
    strides.sort(key=lambda x: (x.elements, -x.count))
    jumps = [int(x.elements) for x in strides[1:] if x.elements < math.inf]
    jumps += [address.coefficient(v) or 1 for v in runtime]
    first = address.evaluate({v: v.lower for v in address.variables})
    return AddressPattern(tuple(strides), math.gcd(first, *jumps), _share(access, axes))


def _flat_address(index: Sequence[Expr], array: ArrayType) -> Expr:
    terms, stride = [], 1
    for axis in array.physical_layout.minor_to_major:
        terms.append((index[axis], stride))
        stride *= array.shape[axis]
    return weighted_sum(terms)


def strides_along(address: Expr, axis: KernelAxis) -> Iterator[AxisStride]:
    """How `address` moves along `axis`, from the shortest unit up. A stride may be 0."""
    own = axis.position.variables
    part = weighted_sum(term for term in address.terms if term[0].variables & own)
    fastest = axis.lanes[-1] if axis.lanes else axis.counter
    if fastest and part == axis.position * (step := part.coefficient(fastest)):
        yield AxisStride(axis, 1, axis.extent, abs(step))
        return
    unit, phase = 1, 0
    while unit < axis.extent:
        positions = np.arange(min(ceil_div(axis.extent, unit), _MOST_PROBES)) * unit
        values: dict[Any, Any] = {v: v.lower for v in part.variables}
        values |= _variables_at(axis, positions.astype(safe_dtype([part])))
        steps = np.diff(part.evaluate(values))
        step, count = _regular_step(steps)
        yield AxisStride(axis, unit, count, abs(step), phase)
        phase = unit * (int(np.argmax(steps != step)) + 1)
        unit *= count


def _regular_step(steps: np.ndarray[Any, Any]) -> tuple[int, int]:
    """The commonest of `steps`, and how many addresses in a row are that far apart.

    A single jump that cuts the axis unevenly, as that of a roll, touches few tiles and is ignored.
    """
    ((step, _),) = Counter(steps[:64].tolist()).most_common(1)
    ends, length = np.flatnonzero(steps != step) + 1, len(steps) + 1
    if len(ends) > 1:
        return step, max(int(ends[1] - ends[0]), 2)
    return step, int(ends[0]) if len(ends) and ends[0] > 1 and length % ends[0] == 0 else length


def _variables_at(axis: KernelAxis, positions: Any) -> dict[Var, Any]:
    values = {}
    for lane in reversed(axis.lanes):
        positions, values[lane] = positions // lane.extent, positions % lane.extent
    return values | ({axis.counter: positions} if axis.counter else {})


def _share(access: ir.Load | ir.Store, axes: Sequence[KernelAxis]) -> float:
    """Counted on a fixed sample of points. The edges of the kernel's own axes are left out."""
    edges = {axis.position for axis in axes}
    bounds = [bound for bound in access.predicate.bounds if bound.expr not in edges]
    if not bounds:
        return 1.0
    exprs = [bound.expr for bound in bounds]
    values: dict[Any, Any] = {v: v.lower for e in exprs for v in e.variables}
    random = np.random.default_rng(0)
    for axis in axes:
        if not axis.position.variables.isdisjoint(values):
            evenly = np.linspace(0, axis.extent, _SAMPLES, endpoint=False).astype(np.int64)
            values |= _variables_at(axis, random.permutation(evenly).astype(safe_dtype(exprs)))
    passes = np.ones(_SAMPLES, bool)
    for e, (lower, upper) in bounds:
        value = e.evaluate(values)
        passes &= (lower <= value) & (value <= upper)
    return max(float(passes.mean()), 1 / _SAMPLES)
