"""The report's views of a tiling on a device: its memory, its time, and the sizes around it."""

from collections.abc import Sequence

from symtile.render.captions import amount_text, config_text
from symtile.render.figures import map_class
from symtile.render.markup import Markup, joined, table, tag
from symtile.render.page import note
from symtile.render.roofline import RooflinePoint, roofline_svg
from symtile.text import bytes_text, point_text, seconds_text
from symtile.tuning import DeviceTiling
from symtile.tuning.devices.model import MemoryItem, MemoryUse

_ITEMS_SHOWN = 7
_DOUBLINGS = 3  # each way from the chosen size
_SLOWDOWNS = {"as fast, within 10%": 1.1, "up to 1.5x": 1.5, "up to 3x": 3, "slower": float("inf")}


def device_figures(tiling: DeviceTiling) -> dict[str, str]:
    """The tiling's summary, by captions that stand alone. One that does not fit has no time."""
    captions = {"sizes": "tile sizes", "time": "estimated time", "bound": "bound by"}
    hidden = () if tiling.fits else ("time", "bound")
    return {captions.get(key, key): x for key, x in tiling.summary().items() if key not in hidden}


def memory_figure(tiling: DeviceTiling) -> Markup:
    """For each kind of memory, a bar of what fills it, and the same by instruction."""
    return tag("div", [tag("div", _memory_use(use)) for use in tiling.memory], class_="pair")


def _memory_use(use: MemoryUse) -> Markup:
    items, scale = list(use.items[:_ITEMS_SHOWN]), max(use.amount, use.capacity, 1)
    if rest := use.items[_ITEMS_SHOWN:]:
        items.append(MemoryItem(None, f"{len(rest)} more", sum(x.amount for x in rest)))
    segments, rows = [], []
    for number, (value, what, amount) in enumerate(items):
        hue = map_class(number)
        segments.append(tag("i", class_=hue, style=f"width: {amount / scale:.2%}", title=what))
        place = tag("code", value, title=value.instruction.label) if value else None
        cells = (tag("i", class_=f"swatch {hue}"), amount_text(use.kind, amount), place, what)
        rows.append(tag("tr", [tag("td", cell) for cell in cells]))
    overflows = use.amount > use.capacity
    limit = tag("u", style=f"left: {use.capacity / scale:.2%}") if overflows else None
    amount, capacity = (amount_text(use.kind, n) for n in (use.amount, use.capacity))
    each = " for each thread" if use.kind == "registers" else ""
    excess = tag("b", ", which is too much", class_="excess") if overflows else None
    return joined(
        tag("p", tag("b", use.kind), f": {amount} of {capacity}{each}", excess),
        tag("div", segments, limit, class_="bar"),
        tag("table", rows, class_="items"),
    )


def time_figure(tiling: DeviceTiling, others: Sequence[DeviceTiling]) -> Markup:
    """The roofline, beside the time that each resource would take alone."""
    points = [
        RooflinePoint(config_text(x.sizes, x.num_warps, x.num_stages), x, x is tiling)
        for x in dict.fromkeys([*others, tiling])
    ]
    roofline = roofline_svg(tiling.device, points)
    rows = [
        tag(
            "tr",
            tag("td", name),
            tag("td", seconds_text(seconds)),
            tag("td", tag("i", style=f"width: {min(seconds / tiling.seconds, 1):.1%}")),
        )
        for name, seconds in {"the kernel": tiling.seconds, **tiling.limits}.items()
        if seconds
    ]
    share = tiling.memory_bytes / tiling.seconds / tiling.device.memory_bandwidth
    words = (
        "Each resource's time is what it would take alone. The kernel moves "
        f"{bytes_text(tiling.memory_bytes)} to or from memory, at {share:.0%} of the bandwidth. "
    )
    if roofline:
        words += "It is the large point on the roofline, and other ranked tilings are small ones."
    else:
        words += "It does no arithmetic, so it has no place on a roofline."
    limits = tag("div", tag("table", rows, class_="limits"), note(words))
    return tag("div", roofline and tag("div", roofline), limits, class_="pair")


def neighbours_figure(tiling: DeviceTiling) -> Markup | None:
    """The time at halves and doubles of the sizes, on the two axes that have the largest."""
    tilings, chosen = tiling.tilings, tiling.sizes
    extents, rank = tilings.analysis.extents, len(tilings.analysis.shape)
    axes = [axis for axis, extent in enumerate(extents) if extent > 1]
    axes = sorted(sorted(axes, key=lambda axis: (axis < rank, chosen[axis]))[-2:])
    if not axes:
        return None
    down, across = axes[0], axes[-1]
    columns = _near(chosen[across], extents[across])
    rows = _near(chosen[down], extents[down]) if down != across else [chosen[down]]

    def at(row: int, column: int) -> DeviceTiling:
        changes = {down: row} | {across: column}
        sizes = tuple(changes.get(axis, size) for axis, size in enumerate(chosen))
        return tiling if sizes == chosen else tilings.at(sizes)

    grid = {row: [at(row, column) for column in columns] for row in rows}
    least = min((x.seconds for line in grid.values() for x in line if x.fits), default=0.0)
    lines = [
        tag("tr", tag("th", row if axes[1:] else ""), [_cell(x, least, x is tiling) for x in line])
        for row, line in grid.items()
    ]
    corner = f"t{down} by t{across}" if axes[1:] else f"t{across}"
    legend = [tag("span", tag("i", class_=f"slow{n}"), text) for n, text in enumerate(_SLOWDOWNS)]
    legend.append(tag("span", tag("i", class_="memory"), "does not fit"))
    others = f"The other sizes stay as in {point_text(chosen)}. " if len(extents) > 2 else ""
    return joined(
        tag("p", legend, class_="legend"),
        table([corner, *map(str, columns)], lines, "neighbours"),
        note(f"{others}Each cell but the chosen one is at its best options."),
    )


def _near(size: int, extent: int) -> list[int]:
    power = size.bit_length() - 1
    powers = range(max(power - _DOUBLINGS, 0), power + _DOUBLINGS + 1)
    return sorted({size, *(min(1 << n, extent) for n in powers)})


def _cell(tiling: DeviceTiling, least: float, is_chosen: bool) -> Markup:
    config = config_text(tiling.sizes, tiling.num_warps, tiling.num_stages)
    outline = " chosen" if is_chosen else ""
    if not tiling.fits:
        return tag("td", "-", class_=f"memory{outline}", title=f"{config}: {tiling.problem}")
    level = sum(tiling.seconds > least * factor for factor in _SLOWDOWNS.values())
    return tag("td", seconds_text(tiling.seconds), class_=f"slow{level}{outline}", title=config)
