"""`Tilings`: the valid tilings of a program, best first. `Tiling`: one of them, measured."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from symtile.affine import Interval
from symtile.arguments import Ints, Shape
from symtile.graph.graph import Instruction
from symtile.integers import ceil_div
from symtile.kernel.kernel import Kernel
from symtile.kernel.symbolic import SymbolicKernel
from symtile.text import bytes_text, labelled, point_text
from symtile.tiling import Box, Clause, Requirement, time_limit
from symtile.tuning.limits import Limits
from symtile.tuning.memory import Memory, whole_bytes
from symtile.tuning.ranked import RankedTilings
from symtile.tuning.targets import TargetLike
from symtile.tuning.terms import merged
from symtile.tuning.traffic import Runs, Traffic, Transfer

if TYPE_CHECKING:
    from symtile.backends.pallas import PallasSpecs


class Tilings(RankedTilings["Tiling"]):
    """A lazy iterator over every valid tiling, cheapest first. Get one from `Analysis.tilings`.

    The cost is the bytes of all boxes loaded and stored, where a contiguous run of under 128 bytes
    counts as 128, plus 1,024 for each tile. It is a model for comparing tilings, not a time.

    >>> from symtile import load_hlo
    >>> a = load_hlo('''x = f32[512,512] parameter(0)
    ...                 y = f32[512,512] transpose(x), dimensions={1,0}''').analyze()
    >>> tilings = a.tilings(target="triton", memory="8KiB")
    >>> next(tilings).sizes, next(tilings).sizes
    ((32, 32), (16, 64))
    >>> tilings.footprint
    8*next_power_of_two(t0)*next_power_of_two(t1)
    """

    device = None

    @time_limit()
    def __init__(
        self,
        kernel: SymbolicKernel,
        target: TargetLike = None,
        memory: Memory = None,
        require: Requirement = None,
    ) -> None:
        self.asked = target, memory, require
        self.limits = Limits(kernel, target, memory, require)
        self.model = Traffic(self.limits.kernel)
        super().__init__(self.limits.analysis)

    def _in_order(self) -> Iterator[Tiling]:
        return (Tiling(self, x) for x in self.limits.constraint.cheapest_first(self.model.cost))

    def at(self, sizes: Ints) -> Tiling:
        """The figures for sizes of your own. They need suit neither the target nor the memory."""
        verdict = self.analysis.check(sizes)
        verdict.require()
        return Tiling(self, tuple(self.limits.constraint.bind(verdict.sizes).values()))

    @time_limit()
    def conflict(self) -> list[Clause]:
        """Clauses that cannot hold together, none of them spare. Empty if there is a tiling."""
        return [] if self._find(1) else self.limits.constraint.conflict()

    @property
    def traffic(self) -> Any:
        """`Tiling.bytes_read` as a sympy formula in the integer symbols `t0`, `t1`, ..."""
        import sympy

        terms = merged(load.bits for load in self.model.loads)
        parts = [sympy.Rational(1, 8) * term.to_sympy() for term in terms]
        return whole_bytes(sympy.Add(*parts), parts)

    @property
    def footprint(self) -> Any:
        """`Tiling.peak_bytes` as a sympy formula."""
        return self.limits.footprint.to_sympy()

    def __repr__(self) -> str:
        return f"<Tilings of {', '.join(f'{x}: {x.type}' for x in self.analysis.outputs)}>"

    def _repr_html_(self) -> str:
        from symtile.render.report import Report

        return Report(self).fragment("tilings")


class Tiling:
    """Valid tile sizes, and what they cost."""

    def __init__(self, tilings: Tilings, sizes: Shape) -> None:
        self.sizes = sizes
        self._tilings = tilings

    @cached_property
    def _values(self) -> dict[Any, int]:
        return self._tilings.limits.constraint.bind(self.sizes)

    @cached_property
    def _point(self) -> Box:
        sizes = self._tilings.limits.constraint.sizes
        return {t: Interval(self._values[t], self._values[t]) for t in sizes}

    @property
    def grid(self) -> Shape:
        """The number of tiles along each axis."""
        return self._tilings.analysis.grid(self.sizes)

    @property
    def cost(self) -> int:
        """What the ranking goes by, in bytes."""
        return ceil_div(sum(round(term.least(self._point)) for term in self._tilings.model.cost), 8)

    @property
    def peak_bytes(self) -> int:
        """The most that live tiles take at once, with the target's padding and buffers."""
        return self._tilings.limits.footprint.peak_bytes(self._values)

    @property
    def largest(self) -> Instruction:
        """The instruction whose tile takes the most bytes."""
        limits = self._tilings.limits
        value = limits.largest(self._values).node.value if limits.blocks else limits.analysis.output
        return value.instruction

    @property
    def bytes_read(self) -> int:
        """The bytes of the input boxes of all tiles."""
        return ceil_div(sum(map(self._bits, self._tilings.model.loads)), 8)

    @property
    def minimum_bytes(self) -> int | None:
        """The least that any kernel reads."""
        return self._tilings.minimum_bytes

    @property
    def padding(self) -> float:
        """The share of work wasted past the output's edge, or on the target's padding."""
        limits, model = self._tilings.limits, self._tilings.model
        moved = stored = 0
        for transfer in model.loads + model.stores:
            bits, block = self._bits(transfer), transfer.block
            moved += bits
            padded = limits.stored[block].volume.evaluate(self._values)
            stored += bits // (block.volume * block.copies).evaluate(self._values) * padded
        covered = math.prod(self.grid) * math.prod(self.sizes) * stored
        return 1 - math.prod(limits.analysis.extents) * moved / covered if covered else 0.0

    @property
    def run_bytes(self) -> int:
        """The shortest contiguous run that is loaded or stored, arrays that move whole aside."""
        model, partial, whole = self._tilings.model, list[int](), [0]
        for block, _ in model.loads + model.stores:
            if block.is_transferred:
                bits = Runs.of(block).longest_bits(self._point)
                (whole if bits == math.prod(block.shape) * block.bits else partial).append(bits)
        return ceil_div(min(partial, default=max(whole)), 8)

    def _bits(self, transfer: Transfer) -> int:
        return int(transfer.bits.least(self._point))

    def kernel(self) -> Kernel:
        """The program at these sizes."""
        return Kernel(self._tilings.limits.kernel, self.sizes)

    def to_pallas(self) -> PallasSpecs:
        """The grid and block specs of a Pallas kernel for a TPU, with these sizes."""
        from symtile.backends.pallas import PallasSpecs

        self._tilings.limits.require_pallas()
        return PallasSpecs(self.kernel())

    def summary(self) -> dict[str, str]:
        """The figures as text, by heading."""
        least = self.minimum_bytes
        return {
            "sizes": point_text(self.sizes),
            "grid": point_text(self.grid),
            "peak": bytes_text(self.peak_bytes),
            "largest": f"%{self.largest.name}",
            "read": bytes_text(self.bytes_read),
            "vs minimum": f"{self.bytes_read / least:.2f}x" if least else "-",
            "padding": f"{self.padding:.1%}",
            "run": bytes_text(self.run_bytes),
            "cost": bytes_text(self.cost),
        }

    def __str__(self) -> str:
        return "\n".join(labelled(self.summary()))

    def __repr__(self) -> str:
        return f"<Tiling: sizes {point_text(self.sizes)}, grid {point_text(self.grid)}>"

    def _repr_html_(self) -> str:
        from symtile.render.report import Report

        return Report(self._tilings, self.sizes).fragment("tiles")
