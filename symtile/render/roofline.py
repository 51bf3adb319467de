"""Draws kernels under the roof that a device's bandwidth and peak arithmetic make."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from symtile.render.markup import Markup, svg, tag
from symtile.tuning import Device, DeviceTiling, Gpu

_WIDTH, _HEIGHT = 520, 300
_WIDEST_SPAN = 10_000  # from the slowest rate that is drawn to the fastest
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 498, 14, 262


class RooflinePoint(NamedTuple):
    title: str
    tiling: DeviceTiling
    is_chosen: bool = False

    @property
    def intensity(self) -> float:
        return self.tiling.flops / max(self.tiling.memory_bytes, 1)

    @property
    def rate(self) -> float:
        return self.tiling.flops / self.tiling.seconds


class _LogAxis(NamedTuple):
    """Whole powers of ten from `first` to `last`, between two places in pixels."""

    first: int
    last: int
    start: int
    end: int

    @classmethod
    def around(cls, values: Sequence[float], start: int, end: int) -> "_LogAxis":
        low, high = math.log10(min(values) / 1.5), math.log10(max(values) * 1.5)
        return cls(math.floor(low), math.ceil(high), start, end)

    def at(self, value: float) -> float:
        share = (math.log10(value) - self.first) / (self.last - self.first)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        return [
            10.0**n for n in range(self.first, self.last + 1, 1 + (self.last - self.first) // 9)
        ]


def roofline_svg(device: Device, points: Sequence[RooflinePoint]) -> Markup | None:
    """None if no kernel does any arithmetic. Those that do next to none are left out."""
    least_rate = max((x.rate for x in points), default=0) / _WIDEST_SPAN
    points = sorted((x for x in points if x.rate > least_rate), key=lambda x: x.is_chosen)
    if not points:
        return None
    bandwidth, peaks = device.memory_bandwidth, {"16-bit products": device.matrix_flops}
    if isinstance(device, Gpu):
        peaks["float32 lanes"] = 2 * device.cores * device.vector_lanes * device.clock_hertz
    ridges = [peak / bandwidth for peak in peaks.values()]
    x = _LogAxis.around([1.5, *ridges, *(p.intensity for p in points)], _LEFT, _RIGHT)
    least = bandwidth * 10.0**x.first
    y = _LogAxis.around([least * 1.5, *peaks.values(), *(p.rate for p in points)], _BOTTOM, _TOP)
    parts = _grid(x, y)
    corner = f"{x.at(max(ridges))} {y.at(max(peaks.values()))}"
    parts.append(tag("path", d=f"M{_LEFT} {y.at(least)}L{corner}", class_="roof"))
    for (name, peak), ridge in zip(peaks.items(), ridges, strict=True):
        height, text = y.at(peak), f"{name}, {peak / 1e12:,.0f} TFLOP/s"
        line, shift = ("roof", -5) if peak == max(peaks.values()) else ("roof lower", 12)
        parts.append(tag("path", d=f"M{x.at(ridge)} {height}H{_RIGHT}", class_=line))
        parts.append(tag("text", text, x=_RIGHT - 3, y=height + shift, class_="tick row"))
    for point in points:
        title = tag("title", f"{point.title}: {point.rate / 1e12:.3g} TFLOP/s")
        style = {"r": 6, "class_": "dot chosen"} if point.is_chosen else {"r": 4, "class_": "dot"}
        parts.append(tag("circle", title, cx=x.at(point.intensity), cy=y.at(point.rate), **style))
    return svg(_WIDTH, _HEIGHT, "the roofline", parts)


def _grid(x: _LogAxis, y: _LogAxis) -> list[Markup]:
    lines = [f"M{x.at(tick)} {_TOP}V{_BOTTOM}" for tick in x.ticks]
    lines += [f"M{_LEFT} {y.at(tick)}H{_RIGHT}" for tick in y.ticks]
    centred = {"text_anchor": "middle", "class_": "tick"}
    upright = f"translate(10 {(_TOP + _BOTTOM) // 2}) rotate(-90)"
    across = "FLOPs for each byte to or from memory"
    return [
        tag("path", d="".join(lines), class_="gridlines"),
        *(tag("text", f"{n:g}", x=x.at(n), y=_BOTTOM + 14, **centred) for n in x.ticks),
        *(
            tag("text", f"{n / 1e12:g}", x=_LEFT - 5, y=y.at(n) + 3, class_="tick row")
            for n in y.ticks
        ),
        tag("text", across, x=(_LEFT + _RIGHT) // 2, y=_HEIGHT - 6, **centred),
        tag("text", "estimated TFLOP/s", transform=upright, **centred),
    ]
