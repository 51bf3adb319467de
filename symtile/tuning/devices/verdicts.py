"""The verdict on sizes for a device: whether they fit, and if not, the nearest that do."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from symtile.analysis.verdicts import ProgramVerdict
from symtile.arguments import Ints, Shape, as_ints
from symtile.text import bytes_text, counted, labelled, point_text
from symtile.tiling import NEVER, Clause, judge
from symtile.tuning.devices.confirming import confirmed
from symtile.tuning.devices.search import Options

if TYPE_CHECKING:
    from symtile.tuning.devices.ranking import DeviceTiling, DeviceTilings

_MOST_NOTES = 4
_MOST_NEAR = 32
_WARPS = (4, 8, 16, 32)


@dataclass(repr=False, kw_only=True)
class DeviceVerdict(ProgramVerdict):
    """`tiling` has the figures, unless the program has no kernel on the device at any sizes."""

    tilings: DeviceTilings
    tiling: DeviceTiling | None
    options: Options

    @property
    def summary(self) -> str:
        if self.tiling is None or (self.clause and self.clause.condition != NEVER):
            return super().summary
        verb, tiling = "fit" if self else "do not fit", self.tiling
        text = f"tile sizes {point_text(self.sizes)} {verb} the {tiling.device.name}"
        if tiling.num_warps and tiling.num_stages:
            warps, stages = counted(tiling.num_warps, "warp"), counted(tiling.num_stages, "stage")
            text += f" with {warps} and {stages}"
        return text

    @property
    def cause(self) -> str:
        if self.clause and self.clause.condition == NEVER:
            return self.clause.why
        return super().cause if self.clause else "; ".join(self.notes)

    @cached_property
    def notes(self) -> list[str]:
        """Each load that is no box at these sizes, and why. The device loads it all the same."""
        analysis, notes = self.tilings.analysis, []
        values = analysis.constraints.bind(self.sizes)
        for node in (node for nodes in analysis.input_nodes for node in nodes):
            verdict = judge(node.tile.constraints, values.values())
            if verdict.status == "invalid":
                origin = node.access.origin.instruction.label
                notes.append(f"the load of {node.value} is no box, as at {origin} {verdict.cause}")
            elif any(not judge(x.access.one_element, self.sizes) for x in node.access.sources):
                notes.append(f"the load of {node.value} is no box, as a tile has several offsets")
        return list(dict.fromkeys(notes))[:_MOST_NOTES]

    @cached_property
    def alternatives(self) -> list[DeviceTiling]:
        """The same sizes with the most stages, or the fewest warps, at which they fit."""
        tiling = self.tiling
        if tiling is None or tiling.fits or not (tiling.num_warps and tiling.num_stages):
            return []
        warps, stages = tiling.num_warps, tiling.num_stages
        most = self.tilings.model.most_warps

        def first_that_fits(options: Iterable[Options]) -> list[DeviceTiling]:
            for option in options:
                other = self.tilings.at(
                    self.sizes, num_warps=option.warps, num_stages=option.stages
                )
                if other.fits:
                    return [other]
            return []

        fewer_stages = first_that_fits(Options(warps, n) for n in range(stages - 1, 0, -1))
        more_warps = first_that_fits(Options(n, stages) for n in _WARPS if warps < n <= most)
        return fewer_stages + more_warps or first_that_fits([Options()])

    @cached_property
    def nearest(self) -> list[Shape]:
        """The two sizes that fit, at the options that were given, and are nearest by ratio."""
        if self:
            return []
        wanted, templates = self.tilings.analysis.clamp(self.sizes), self.tilings.templates
        for near in (wanted, None):
            if fitting := [x for x in self.tilings.ranked(self.options, near) if not x.overflow]:
                break

        def distance(sizes: Shape) -> float:
            return round(sum(abs(math.log2(a / b)) for a, b in zip(sizes, wanted, strict=True)), 6)

        by_distance = sorted(fitting, key=lambda x: distance(templates.given_sizes(x.sizes)))
        found: list[Shape] = []
        for candidate in by_distance[:_MOST_NEAR]:
            sizes = templates.given_sizes(candidate.sizes)
            if sizes not in found and not confirmed(self.tilings.search, candidate).overflow:
                found.append(sizes)
            if len(found) == 2:
                break
        return found

    @property
    def fix(self) -> str:
        if self:
            return ""
        fixes = [f"use {' or '.join(map(point_text, self.nearest))}"] if self.nearest else []
        fixes += [f"keep the sizes with {self._change(x)}" for x in self.alternatives]
        return ", or ".join(fixes) or "; ".join(x.fix or x.why for x in self.tilings.conflict())

    def _change(self, other: DeviceTiling) -> str:
        assert self.tiling
        pairs = {
            "warp": (other.num_warps, self.tiling.num_warps),
            "stage": (other.num_stages, self.tiling.num_stages),
        }
        return " and ".join(
            counted(new or 0, noun) for noun, (new, old) in pairs.items() if new != old
        )

    def __str__(self) -> str:
        if not self:
            return super().__str__()
        notes = (line for x in self.notes for line in labelled({"note": x}, width=8, indent=2))
        return "\n".join([self.summary, *notes])


def device_verdict(tilings: DeviceTilings, sizes: Ints, options: Options) -> DeviceVerdict:
    given = as_ints(sizes, "the tile sizes")
    verdict = judge(tilings.constraint, tilings.analysis.clamp(given))
    verdict.sizes, tiling, instruction = given, None, None
    if tilings.refusal:
        verdict.status, (verdict.clause,) = "invalid", tilings.conflict()
    else:
        tiling = tilings.at(given, num_warps=options.warps, num_stages=options.stages)
    if verdict and tiling and not tiling.fits:
        why, rule, use = tiling.problem, tiling.broken_rule, tiling.overflow
        value = rule.value if rule else None
        if use and not rule and (largest := next((x for x in use.items if x.value), None)):
            amount = largest.amount if use.kind == "registers" else bytes_text(largest.amount)
            value, why = largest.value, f"{why}; {largest.value} takes {amount}, for {largest.what}"
        instruction = value.instruction if value else None
        verdict.status, verdict.clause = "invalid", Clause(NEVER, why, tilings.device.name)
    return DeviceVerdict.of(verdict, instruction, tilings=tilings, tiling=tiling, options=options)
