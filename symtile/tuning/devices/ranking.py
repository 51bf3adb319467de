"""`DeviceTilings`: a short list of tilings for a device. `DeviceTiling`: one, with its figures."""

from __future__ import annotations

import bisect
import math
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from symtile.arguments import Ints, Shape, as_int
from symtile.errors import UnsupportedError
from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.kernel.kernel import Kernel
from symtile.kernel.symbolic import SymbolicKernel
from symtile.text import bytes_text, labelled, point_text, seconds_text
from symtile.tiling import NEVER, Clause, Constraint, Requirement, time_limit
from symtile.tuning.devices.catalog import model_of
from symtile.tuning.devices.confirming import confirmed, in_confirmed_order
from symtile.tuning.devices.device import Device
from symtile.tuning.devices.family import Figures
from symtile.tuning.devices.model import CompilerRule, MemoryItem, MemoryUse
from symtile.tuning.devices.requirements import allowed_choices, requirements_of
from symtile.tuning.devices.search import Candidate, DeviceSearch, Options
from symtile.tuning.devices.templates import Templates
from symtile.tuning.memory import Memory
from symtile.tuning.ranked import RankedTilings
from symtile.tuning.targets import Target

if TYPE_CHECKING:
    from symtile.backends.pallas import PallasSpecs
    from symtile.tuning.devices.verdicts import DeviceVerdict


class DeviceTilings(RankedTilings["DeviceTiling"]):
    """The tilings worth trying on a device, fastest first. Get one from `Analysis.tilings`.

    Each fits, and comes at its best warps and stages. Of sizes that make the same tiles in all but
    name, only one is listed.
    """

    def __init__(
        self,
        kernel: SymbolicKernel,
        device: Device,
        targets: tuple[Target, ...] = (),
        memory: Memory = None,
        require: Requirement = None,
    ) -> None:
        super().__init__(kernel.analysis)
        self.asked = (device, *targets), memory, require
        self.model = model_of(device, memory)
        self.device = self.model.device
        self.constraint: Constraint = requirements_of(kernel, targets, require)
        """What other targets and the user ask of the sizes."""
        self.templates = Templates(kernel, self.model.dialect, exact_masks=self.model.counts_masks)
        self.search = DeviceSearch(self.model, self.templates)

    @cached_property
    def refusal(self) -> UnsupportedError | None:
        """Why the device's language has no kernel for the program at any sizes, if it has none."""
        try:
            self.model.require_expressible(self.templates.first)
        except UnsupportedError as error:
            return error
        return None

    @time_limit()
    def ranked(self, options: Options, near: Shape | None = None) -> list[Candidate]:
        """All the sizes that the search estimates, those that fit first.

        With `near`, it tries only the few choices on each axis that are closest to those sizes.
        """
        if self.refusal:
            return []
        choices = allowed_choices(self.templates, self.model, self.constraint)
        for number, axis in enumerate(self.templates.axes):
            if near and axis.given is not None:
                place = bisect.bisect(choices[number], near[axis.given])
                choices[number] = choices[number][max(place - 3, 0) : place + 1]

        def is_allowed(sizes: Shape) -> bool:
            return self.constraint.holds(self.templates.given_sizes(sizes))

        if not all(choices):
            return []
        return self.search.ranked(choices, options, is_allowed if self.constraint.clauses else None)

    @cached_property
    def _ranked(self) -> list[Candidate]:
        return self.ranked(Options())

    def _in_order(self) -> Iterator[DeviceTiling]:
        distinct = self._without_duplicates(self._ranked)
        return (DeviceTiling(self, x) for x in in_confirmed_order(self.search, distinct))

    def _without_duplicates(self, candidates: list[Candidate]) -> Iterator[Candidate]:
        seen: set[object] = set()
        for candidate in candidates:
            if candidate.overflow:
                return
            sizes = self.templates.given_sizes(candidate.sizes)
            outline = candidate.among.family.template, *candidate.among.outlines[candidate.member]
            if sizes not in seen and outline not in seen:
                seen |= {sizes, outline}
                yield candidate

    @time_limit()
    def at(
        self, sizes: Ints, *, num_warps: int | None = None, num_stages: int | None = None
    ) -> DeviceTiling:
        """The figures for any sizes, whether they fit or not. Options left out are chosen."""
        given, options = self.analysis.clamp(sizes), as_options(num_warps, num_stages)
        if self.refusal:
            raise self.refusal
        axes = self.templates.axes
        if all(axis.given is not None for axis in axes):
            row = np.array([[given[axis.given or 0] for axis in axes]], np.int64)
            return self._tiling(next(self.search.candidates(row, options)))
        pairs = zip(axes, self.model.size_choices(self.templates), strict=True)
        choices = [free if axis.given is None else [given[axis.given]] for axis, free in pairs]
        ranked = self.search.ranked(choices, options)
        fitting = in_confirmed_order(self.search, (x for x in ranked if not x.overflow))
        # If no steps fit, the fastest are nearer to what the user would write than the smallest.
        return self._tiling(next(fitting, None) or min(ranked, key=lambda x: x.seconds))

    def _tiling(self, candidate: Candidate) -> DeviceTiling:
        return DeviceTiling(self, confirmed(self.search, candidate))

    def check(
        self, sizes: Ints, *, num_warps: int | None = None, num_stages: int | None = None
    ) -> DeviceVerdict:
        """Whether a kernel at `sizes` compiles and fits; if not, why, and what does."""
        from symtile.tuning.devices.verdicts import device_verdict

        return device_verdict(self, sizes, as_options(num_warps, num_stages))

    def conflict(self) -> list[Clause]:
        """Why no tiling fits. Empty if one does."""
        if self.best(1):
            return []
        if error := self.refusal:
            return [
                Clause(NEVER, f"{error.message}: {error.cause}", self.device.name, fix=error.fix)
            ]
        if not self._ranked:
            why = "no sizes that the search tries meet the requirements"
            fix = "give the sizes yourself, with tilings.at or --tile"
            return self.constraint.conflict() or [Clause(NEVER, why, self.device.name, fix=fix)]
        closest = self._tiling(self._ranked[0])
        why = f"even at {point_text(closest.sizes)}, {closest.problem}"
        fix = "relax the limits, or materialize an instruction so that the kernel holds less"
        return [Clause(NEVER, why, self.device.name, fix=fix)]

    def triton_configs(self, count: int = 5) -> list[Any]:
        """The best tilings as `triton.Config`s, which `triton.autotune` takes."""
        from symtile.backends.triton.configs import triton_config

        if self.model.language != "triton":
            raise UnsupportedError(f"Triton does not run on the {self.device.name}")
        return [triton_config(tiling.kernel()) for tiling in self.best(count)]

    def __repr__(self) -> str:
        outputs = ", ".join(f"{x}: {x.type}" for x in self.analysis.outputs)
        return f"<Tilings of {outputs} on {self.device.name}>"

    def _repr_html_(self) -> str:
        from symtile.render.report import Report

        return Report(self).fragment("tilings")


def as_options(num_warps: int | None, num_stages: int | None) -> Options:
    named = {"num_warps": num_warps, "num_stages": num_stages}
    return Options(*(n if n is None else as_int(n, name, minimum=1) for name, n in named.items()))


class DeviceTiling:
    """Tile sizes, warps and stages, with estimates of the time and the memory that they take.

    A figure that the device does not have, such as a TPU's warps, is None.
    """

    def __init__(self, tilings: DeviceTilings, candidate: Candidate) -> None:
        self.tilings = tilings
        self.device = tilings.device
        self.tuned_sizes = candidate.sizes
        """`sizes`, with the steps that were chosen for loops that the analysis does not cut."""
        self.sizes = tilings.templates.given_sizes(candidate.sizes)
        self.seconds = candidate.seconds
        self.fits = not candidate.overflow
        self._candidate = candidate
        self._family, self._estimates = candidate.among.family, candidate.among.estimates
        self.num_warps = self._whole(self._estimates.warps) or None
        self.num_stages = self._whole(self._estimates.stages) or None

    def _number(self, figures: Figures) -> float:
        return self._candidate.among.figure(figures, self._candidate.member)

    def _whole(self, figures: Figures) -> int:
        return math.ceil(round(self._number(figures), 6))  # sums differ in their last bits

    @property
    def grid(self) -> Shape:
        """The number of tiles along each axis."""
        return self.tilings.analysis.grid(self.sizes)

    @property
    def programs(self) -> int:
        """How many programs are launched."""
        return self._whole(self._family.programs)

    @property
    def programs_per_core(self) -> int:
        """How many programs one core has room for at a time."""
        return self._whole(self._estimates.programs_per_core)

    @property
    def limits(self) -> dict[str, float]:
        """The seconds that each resource would take if nothing else took any, the longest first."""
        seconds = ((name, self._number(x)) for name, x in self._estimates.limits.items())
        return dict(sorted(seconds, key=lambda pair: -pair[1]))

    @property
    def bound(self) -> str:
        """The first of `limits`."""
        return next(iter(self.limits))

    @property
    def flops(self) -> int:
        """What the kernel computes, its padding and recomputation included."""
        return self._whole(self._estimates.flops)

    @property
    def memory_bytes(self) -> int:
        """An estimate of the bytes that go to or from the device's memory, and not its cache."""
        return self._whole(self._estimates.memory_bytes)

    @property
    def bytes_read(self) -> int:
        """The bytes that all programs load, whether from memory or from a cache."""
        family = self._family
        loaded = sum(
            scope.repeats * math.prod(family.runs(op)[:2]) * family.mean_share(op)
            for scope in family.scopes
            for op in scope.statements
            if isinstance(op, ir.Load)
        )
        return round(self._number(loaded * family.programs))

    @property
    def minimum_bytes(self) -> int | None:
        """The least that any kernel reads."""
        return self.tilings.minimum_bytes

    @cached_property
    def memory(self) -> list[MemoryUse]:
        """Each kind of memory, with the items in it, the largest first."""
        uses = []
        for kind, amount, capacity, items in self._estimates.memory:
            totals: Counter[tuple[Value | None, str]] = Counter()
            for value, what, part in items:
                totals[value, what] += self._whole(part)
            listed = [MemoryItem(*key, total) for key, total in totals.most_common() if total]
            uses.append(MemoryUse(kind, self._whole(amount), self._whole(capacity), listed))
        return uses

    def _amount(self, kind: str) -> int | None:
        return next((self._whole(x.amount) for x in self._estimates.memory if x.kind == kind), None)

    @property
    def shared_bytes(self) -> int | None:
        return self._amount("shared memory")

    @property
    def registers(self) -> int | None:
        """For each thread. It is what the kernel needs, so past the device's limit it spills."""
        return self._amount("registers")

    @property
    def vmem_bytes(self) -> int | None:
        return self._amount("VMEM")

    @property
    def broken_rule(self) -> CompilerRule | None:
        return next((rule for rule in self._estimates.rules if not self._number(rule.holds)), None)

    @property
    def overflow(self) -> MemoryUse | None:
        """The first kind of memory of which the kernel needs more than there is."""
        return next((use for use in self.memory if use.amount > use.capacity), None)

    @property
    def problem(self) -> str:
        """Why it does not fit, or nothing."""
        if rule := self.broken_rule:
            return rule.why
        if not (use := self.overflow):
            return ""
        if use.kind == "registers":
            return f"a thread needs about {use.amount:,} registers, and spills past {use.capacity}"
        return f"the kernel takes {use.amount:,} bytes of {use.kind}, and has {use.capacity:,}"

    def kernel(self) -> Kernel:
        """The program at these sizes, which is emitted with these options."""
        return self.tilings.templates.kernel(
            self.tuned_sizes,
            num_warps=self.num_warps,
            num_stages=self.num_stages,
            vmem_bytes=self.vmem_bytes,
        )

    def to_pallas(self) -> PallasSpecs:
        """The grid and block specs of a Pallas kernel for a TPU, with these sizes."""
        from symtile.backends.pallas import PallasSpecs

        if self.tilings.model.language != "pallas":
            raise UnsupportedError(
                f"Pallas specs are for TPUs, and not for the {self.device.name}",
                fix="use a TPU as the target, or kernel().source('triton')",
            )
        return PallasSpecs(self.kernel())

    def summary(self) -> dict[str, str]:
        """The figures as text, by heading."""
        rows = {"sizes": point_text(self.sizes)}
        if steps := self._chosen_steps():
            rows["steps"] = point_text(steps)
        if self.num_warps:
            rows |= {"warps": str(self.num_warps), "stages": str(self.num_stages)}
        rows["programs"] = f"{self.programs:,}"
        for kind, figures, _, _ in self._estimates.memory:
            heading, amount = kind.removesuffix(" memory"), self._whole(figures)
            rows[heading] = str(amount) if kind == "registers" else bytes_text(amount)
        return rows | {"time": seconds_text(self.seconds), "bound": self.bound}

    def _chosen_steps(self) -> Shape:
        pairs = zip(self.tilings.templates.axes, self.tuned_sizes, strict=True)
        return tuple(size for axis, size in pairs if axis.given is None)

    def __str__(self) -> str:
        return "\n".join(labelled(self.summary()))

    def __repr__(self) -> str:
        time = seconds_text(self.seconds)
        return f"<Tiling: sizes {point_text(self.sizes)}, {time} on the {self.device.name}>"

    def _repr_html_(self) -> str:
        from symtile.render.report import Report

        warps, stages = self.num_warps, self.num_stages
        report = Report(self.tilings, self.sizes, num_warps=warps, num_stages=stages)
        return report.fragment("memory", "time")
