"""Shows a compiled module's steps by their cost, and the padding of its layouts."""

import textwrap
from collections.abc import Sequence
from typing import Any

from symtile.cli.outcome import Outcome
from symtile.cli.views.analyses import instruction_data
from symtile.cli.views.devices import device_data, tiling_data
from symtile.dumps.costs import StepCost
from symtile.dumps.padding import PaddedArray
from symtile.graph.graph import Instruction
from symtile.partition.floors import library_name
from symtile.render.captions import config_text, estimate_note, source_text
from symtile.render.names import short_names
from symtile.text import bytes_text, columns, counted, seconds_text
from symtile.tuning import Device, DeviceTiling

_NAME_WIDTH = 26
_ARRAYS_SHOWN = 5
_HEADINGS = (
    *("share", "runs", "step", "result", "XLA's tiles", "fit", "time"),
    *("our best", "time", "source"),
)
_FIGURES = (0, 1, 6, 8)


def show_step_costs(name: str, costs: Sequence[StepCost], device: Device, top: int) -> Outcome:
    """The `top` costliest steps in a table, with all the others in its last line."""
    total = sum(cost.total_seconds for cost in costs)
    best_total = sum((x.best.seconds if x.best else x.seconds) * x.runs.number for x in costs)
    data = {
        "program": name,
        "device": device_data(device),
        "seconds": total,
        "best_seconds": best_total,
        "fusions": [_cost_data(cost) for cost in costs if cost.is_fusion],
        "other_steps": [_cost_data(cost) for cost in costs if not cost.is_fusion],
    }
    shown, rest = costs[:top], costs[top:]
    is_open = any(cost.is_floor or not cost.runs.is_known for cost in costs)
    estimate = seconds_text(total) + (" or more" if is_open else "")
    lines = [f"{name}: {_counts(costs)}; about {estimate} on the {device.name}"]
    if any(cost.picked for cost in costs):
        lines[0] += f", or {seconds_text(best_total)} at our best tiles"
    if shown:
        names = short_names((cost.instructions[0].name for cost in shown), _NAME_WIDTH)
        rows = [_HEADINGS, *(_row(x, names[x.instructions[0].name], total) for x in shown)]
        lines += ["", *columns(_without_empty_columns(rows), right=_FIGURES)]
    if rest:
        share = _share(sum(cost.total_seconds for cost in rest), total)
        lines.append(f"{share:>5}  in {len(rest):,} more; --top N or --full lists them")
    lines += ["", *_key(shown, costs, device)]
    return Outcome("\n".join(lines), data)


def _counts(costs: Sequence[StepCost]) -> str:
    fusions = [len(cost.instructions) for cost in costs if cost.is_fusion]
    others = sum(len(cost.instructions) for cost in costs) - sum(fusions)
    text = counted(sum(fusions), "fusion")
    if len(fusions) < sum(fusions):
        text += f" ({len(fusions):,} distinct)"
    return f"{text} and {counted(others, 'other step')}" if others else text


def _share(seconds: float, total: float) -> str:
    return f"{seconds / total:.1%}" if total else ""


def _row(cost: StepCost, name: str, total: float) -> tuple[str, ...]:
    step, best = cost.instructions[0], cost.best
    copies = f" +{len(cost.instructions) - 1}" if cost.instructions[1:] else ""
    pick = config_text(*cost.pick) if cost.pick else "-"
    if not cost.is_fusion:
        pick = library_name(step) or step.opcode.removesuffix("-done")
    time = seconds_text(cost.picked.seconds) if cost.picked else ""
    return (
        _share(cost.total_seconds, total),
        str(cost.runs),
        name + copies,
        _result_text(step),
        pick,
        _fit(cost.picked),
        f">{seconds_text(cost.floor)}" if cost.is_floor else time,
        config_text(best.sizes, best.num_warps, best.num_stages) if best else _obstacle(cost),
        seconds_text(best.seconds) if best else "",
        source_text(step),
    )


def _obstacle(cost: StepCost) -> str:
    """In a few words, why a fusion has no tiling. For any other step, its opcode says so."""
    words = textwrap.shorten(cost.note, _NAME_WIDTH, placeholder="...")
    return f"({words})" if cost.is_fusion else "-"


def _without_empty_columns(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """A column with no entry loses its heading too."""
    is_used = [any(column[1:]) for column in zip(*rows, strict=True)]
    return [[cell if used else "" for cell, used in zip(row, is_used, strict=True)] for row in rows]


def _result_text(step: Instruction) -> str:
    first, *others = step.type.leaves or ["()"]
    return f"{first}, ..." if others and not library_name(step) else str(first)


def _fit(tiling: DeviceTiling | None) -> str:
    if tiling is None:
        return ""
    if tiling.fits:
        return "yes"
    return "spills" if tiling.overflow and tiling.overflow.kind == "registers" else "no"


def _key(shown: Sequence[StepCost], costs: Sequence[StepCost], device: Device) -> list[str]:
    """What the table's signs mean, for those that it has, and what the total rests on."""
    lines = [estimate_note(device)]
    if any(cost.best and not cost.picked for cost in costs):
        lines.append("A step whose tiles XLA does not state counts at our best.")
    if floors := sum(cost.total_seconds for cost in costs if cost.is_floor):
        share = _share(floors, sum(cost.total_seconds for cost in costs))
        lines.append(
            f"Steps with no tiling ({share}) count at a floor (>): their bytes and products at "
            "peak rates, and no communication."
        )
    signs = {
        "w, s: warps and stages": any(x.best and x.best.num_warps for x in shown),
        "+N: further equal steps": any(x.instructions[1:] for x in shown),
        "?: a branch, or a loop of unknown trips, counted once": any(
            not x.runs.is_known for x in costs
        ),
    }
    lines.append("; ".join(sign for sign, is_used in signs.items() if is_used))
    if any(cost.is_fusion for cost in costs):
        lines.append("Look into one with `symtile tiles` or `explain`, and --fusion NAME.")
    else:
        lines.append(
            "If this module is not compiled yet, it will run otherwise: "
            "`symtile partition` cuts it into kernels."
        )
    return list(filter(None, lines))


def _cost_data(cost: StepCost) -> dict[str, Any]:
    step = cost.instructions[0]
    return {
        **instruction_data(step),
        "names": [x.name for x in cost.instructions],
        "library": library_name(step) or None,
        "results": list(map(str, step.type.leaves)),
        "runs": cost.runs.number,
        "runs_known": cost.runs.is_known,
        "seconds": cost.seconds,
        "total_seconds": cost.total_seconds,
        "is_floor": cost.is_floor,
        "note": cost.note,
        "xla": cost.pick._asdict() if cost.pick else None,
        "xla_tiling": tiling_data(cost.picked) if cost.picked else None,
        "best": tiling_data(cost.best) if cost.best else None,
    }


def show_padding(arrays: Sequence[PaddedArray], *, in_full: bool) -> Outcome:
    """The arrays that lose the most to padding, after a blank line."""
    padded = [array for array in arrays if array.lost_bytes > 0]
    lost = sum(array.lost_bytes for array in padded)
    stored = sum(array.padded_bytes * len(array.instructions) for array in arrays)
    data = {"stored_bytes": stored, "lost_bytes": lost, "arrays": list(map(_array_data, padded))}
    if not padded:
        return Outcome("\nThe layouts lose no memory to padding.", {"padding": data})
    shown = padded if in_full else padded[:_ARRAYS_SHOWN]
    headings = ("lost", "arrays", "size", "unpadded", "expansion", "type", "padded axes", "first")
    lines = [
        f"\nPadding takes {bytes_text(lost)} of the {bytes_text(stored)} in all arrays "
        f"({lost / stored:.1%}). They are not all alive at once.\n",
        *columns([headings, *map(_array_row, shown)], right=range(5)),
    ]
    if rest := padded[len(shown) :]:
        more = bytes_text(sum(array.lost_bytes for array in rest))
        lines.append(f"and {more} in {counted(len(rest), 'more type')}; --full lists them")
    return Outcome("\n".join(lines), {"padding": data})


def _array_row(array: PaddedArray) -> tuple[str, ...]:
    first = array.instructions[0]
    return (
        bytes_text(array.lost_bytes),
        f"{len(array.instructions):,}",
        bytes_text(array.padded_bytes),
        bytes_text(array.unpadded_bytes),
        f"{array.padded_bytes / max(array.unpadded_bytes, 1):.1f}x",
        f"{array.type}{array.type.physical_layout}",
        ", ".join(f"{before} to {after}" for _, before, after in array.padded_axes),
        f"{first.name} {source_text(first)}",
    )


def _array_data(array: PaddedArray) -> dict[str, Any]:
    return {
        "type": str(array.type),
        "layout": str(array.type.physical_layout),
        "names": [x.name for x in array.instructions],
        "padded_bytes": array.padded_bytes,
        "unpadded_bytes": array.unpadded_bytes,
        "lost_bytes": array.lost_bytes,
    }
