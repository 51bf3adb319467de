"""Counts what the statements of a Pallas kernel ask of the MXU and the vector units of a TPU."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symtile.backends.pallas.rounding import LANES, SUBLANES
from symtile.backends.pallas.takes import TakeCost
from symtile.backends.pallas.tiles import matrix_element
from symtile.integers import round_up
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.tpu_call import TpuCall

_REGISTER = SUBLANES * LANES
_PASSES = {"bf16": 1, "s8": 0.5, "f32": 6}  # full precision takes six products in bfloat16

# Vector instructions for each register. Those that take one are left out.
_INSTRUCTIONS = {
    **dict.fromkeys(("exponential", "exp2", "log", "log2", "tanh", "rsqrt"), 4),
    **dict.fromkeys(("divide", "sqrt", "logistic", "log-plus-one"), 8),
    **dict.fromkeys(("erf", "exponential-minus-one", "remainder", "power", "cbrt"), 20),
    **dict.fromkeys(("sine", "cosine", "tan", "atan2", "sinh", "cosh"), 40),
    **dict.fromkeys(("asin", "acos", "asinh", "acosh", "atanh"), 40),
    "bitcast": 0,
}
_STORE_INSTRUCTIONS = 2  # stores have fewer slots than arithmetic has


class TpuWork(NamedTuple):
    """`products` are the MXU's multiply-adds, padded and scaled to bfloat16.

    `instructions` and `shuffles` count vector registers, and the latter cross lanes or sublanes.
    """

    products: Figures = 0.0
    instructions: Figures = 0.0
    shuffles: Figures = 0.0

    def plus(self, other: "TpuWork", times: Figures = 1) -> "TpuWork":
        return TpuWork(*(a + b * times for a, b in zip(self, other, strict=True)))


class WorkCounter:
    """Adds up the work of statements, for the kernels of one family."""

    def __init__(self, call: TpuCall, takes: Mapping[ir.Op, TakeCost], mxu_size: int) -> None:
        self._takes = takes
        self._call, self._family, self._mxu_size = call, call.family, mxu_size
        self.steps = {scope.loop: scope.steps for scope in call.family.scopes}
        """The steps of each loop that are not skipped."""
        wide = (x for x in call.family.template.statements if not isinstance(x, ir.ForLoop))
        self._minor_lanes = {x.lanes[-1] for x in wide if isinstance(x, ir.DotLanes) and x.lanes}
        self._minor_lanes |= {x.lanes[-1] for x in call.family.template.accesses if x.lanes}
        self._registers: dict[ir.Lanes, Figures] = {}

    def registers(self, lanes: ir.Lanes) -> Figures:
        """The registers of a tile of 32-bit elements. The totals of rows stay in a column."""
        if lanes not in self._registers:
            layers, rows, columns = self._call.tile_shape(lanes)
            if lanes and lanes[-1] not in self._minor_lanes:
                layers, rows, columns = layers * rows, columns, 1
            self._registers[lanes] = layers * np.ceil(rows / SUBLANES) * np.ceil(columns / LANES)
        return self._registers[lanes]

    def work(self, statements: Sequence[ir.Statement], saved: Sequence[ir.Op] = ()) -> TpuWork:
        """That of running `statements` once, and then writing the `saved` tiles to scratch."""
        work, instructions, shuffles = TpuWork(), Counter[ir.Lanes](), Counter[ir.Lanes]()
        for op in saved:
            instructions[op.lanes] += _STORE_INSTRUCTIONS
        for x in statements:
            match x:
                case ir.ForLoop():
                    work = work.plus(self.work(x.body, x.accumulators), self.steps[x])
                case ir.Store():
                    instructions[x.lanes] += _STORE_INSTRUCTIONS
                    shuffles[x.lanes] += self._is_reordered(x.value.lanes, x.lanes)
                case ir.Load():
                    instructions[x.lanes] += 2 * (x.fill is not None)
                    if take := self._takes.get(x):
                        work = work.plus(TpuWork(take.products, 0, take.shuffled / _REGISTER))
                case ir.DotLanes():
                    work = work.plus(self._dot(x))
                case ir.ReduceLanes():
                    lanes = max((y.lanes for y in x.operands), key=len)
                    instructions[lanes] += len(x.operands)
                    shuffles[x.lanes] += len(x.operands)
                case ir.Compute():
                    masks = sum(isinstance(y, ir.Mask | ir.Index) for y in x.operands)
                    instructions[x.lanes] += _INSTRUCTIONS.get(x.function, 1) + masks
                    for y in (y for y in x.operands if y.lanes[1:] and y.lanes != x.lanes):
                        shuffles[y.lanes] += self._is_reordered(y.lanes, x.lanes)
        counts = (
            sum(n * self.registers(lanes) for lanes, n in counter.items())
            for counter in (instructions, shuffles)
        )
        return work.plus(TpuWork(0, *counts))

    def _dot(self, op: ir.DotLanes) -> TpuWork:
        """The MXU loads each square of the right side, and streams the left side's rows through.

        Loading a square takes as long as streaming one, so fewer rows than that gain nothing.
        """
        batch, rows, columns = map(self._family.volume, ir.matrix_lanes(op))
        depth, side, element = self._family.volume(op.reduced), self._mxu_size, matrix_element(op)
        padded = batch * np.maximum(round_up(rows, SUBLANES), side)
        padded = padded * round_up(columns, side) * round_up(depth, side)
        is_matmul = (rows > 1) & (columns > 1) & (element is not None)
        left, right = (self.registers(x.lanes) for x in op.operands[:2])
        by_vectors = 2 * np.maximum(
            np.maximum(left, right), batch * rows * columns * depth / _REGISTER
        )
        results = self.registers(op.lanes)
        return TpuWork(
            is_matmul * padded * _PASSES.get(element or "", 0),
            np.where(is_matmul, results, by_vectors),
            np.where(is_matmul, self._relaid(op), results),
        )

    def _relaid(self, op: ir.DotLanes) -> Figures:
        """The registers that are shuffled to make matrices of a dot's operands, and back."""
        (x, y), (batch, rows, columns) = op.operands[:2], ir.matrix_lanes(op)
        reduced = tuple(v for v in x.lanes if v in op.reduced)
        right = (columns, reduced) if y.lanes[-1] in reduced else (reduced, columns)
        total = 0
        for side, (major, minor) in ((x, (rows, reduced)), (y, right), (op, (rows, columns))):
            is_moved = self._is_reordered(side.lanes, batch + major + minor)
            is_moved = is_moved | self._is_uneven(major, SUBLANES) | self._is_uneven(minor, LANES)
            total = total + is_moved * self.registers(side.lanes)
        return total

    def _is_uneven(self, lanes: ir.Lanes, multiple: int) -> Figures:
        """Whether merging `lanes` into one axis joins registers that are partly filled."""
        if len(lanes) < 2:
            return False
        *_, last = self._call.tile_shape(lanes)
        return (last % multiple > 0) & (last < self._family.volume(lanes))

    def _is_reordered(self, own: ir.Lanes, lanes: ir.Lanes) -> Figures:
        """Whether putting the lanes `own` in the order of `lanes` changes a tile's last two."""
        wanted = tuple(v for v in lanes if v in own)
        if wanted[-2:] == own[-2:]:
            return False
        # Lanes of size 1 are no axes, so the order matters only between longer ones.
        pairs = [(a, b) for a, b in itertools.combinations(own, 2) if b in own[-2:]]
        swapped = [(a, b) for a, b in pairs if wanted.index(a) > wanted.index(b)]
        volume = self._family.volume
        return sum((volume((a,)) > 1) & (volume((b,)) > 1) for a, b in swapped) > 0
