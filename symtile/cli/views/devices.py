"""Shows tilings on a device: their figures, what fills each memory, and Triton's configs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symtile.backends.triton.configs import block_sizes
from symtile.cli.outcome import Exit, Outcome
from symtile.cli.views.analyses import analysis_data
from symtile.cli.views.tiles import clause_data
from symtile.cli.views.tilings import conflict_lines
from symtile.render.captions import amount_text, device_notes, estimate_note
from symtile.text import bytes_text, columns, labelled, seconds_text
from symtile.tuning import Device, DeviceTiling, DeviceTilings
from symtile.tuning.devices.model import MemoryUse
from symtile.tuning.devices.verdicts import DeviceVerdict

_ITEMS_SHOWN = 8
_WORDS = ("sizes", "steps", "bound")


def device_data(device: Device) -> dict[str, Any]:
    return {"name": device.name, "source": device.source, "calibration": device.calibration}


def tiling_data(tiling: DeviceTiling) -> dict[str, Any]:
    figures = (
        *("sizes", "grid", "programs", "num_warps", "num_stages", "fits", "seconds", "bound"),
        *("limits", "flops", "memory_bytes", "bytes_read", "shared_bytes", "registers"),
        "vmem_bytes",
    )
    memory = list(map(_memory_data, tiling.memory))
    return {name: getattr(tiling, name) for name in figures} | {"memory": memory}


def _memory_data(use: MemoryUse) -> dict[str, Any]:
    items = [
        {"instruction": x.value.name if x.value else None, "what": x.what, "amount": x.amount}
        for x in use.items
    ]
    return {"kind": use.kind, "amount": use.amount, "capacity": use.capacity, "items": items}


def show_device_ranking(tilings: DeviceTilings, best: Sequence[DeviceTiling]) -> Outcome:
    """A table of the `best` tilings; or, if there are none, why."""
    conflict, device = tilings.conflict(), tilings.device
    data = {
        "target": device.name,
        "device": device_data(device),
        **analysis_data(tilings.analysis),
        "tilings": list(map(tiling_data, best)),
        "conflict": list(map(clause_data, conflict)),
    }
    lines = ["; ".join(device_notes(tilings))]
    if not best:
        return Outcome("\n".join(lines + conflict_lines(conflict)), data, Exit.INVALID)
    summaries = [tiling.summary() for tiling in best]
    headings = list(dict.fromkeys(heading for row in summaries for heading in row))
    rows = [[row.get(heading, "") for heading in headings] for row in summaries]
    figures = [number for number, name in enumerate(headings) if name not in _WORDS]
    lines += [*columns([headings, *rows], right=figures), estimate_note(device)]
    return Outcome("\n".join(lines), data)


def show_triton_configs(tilings: Sequence[DeviceTiling]) -> Outcome:
    """A list for `triton.autotune`, as source, after a blank line."""
    configs = [
        {"kwargs": block_sizes(x.kernel()), "num_warps": x.num_warps, "num_stages": x.num_stages}
        for x in tilings
    ]
    calls = [
        "    triton.Config({kwargs}, num_warps={num_warps}, num_stages={num_stages}),".format(**x)
        for x in configs
    ]
    text = "\n".join(["", "configs = [", *calls, "]"]).replace("'", '"')
    return Outcome(text, {"triton_configs": configs})


def show_device_verdict(verdict: DeviceVerdict) -> Outcome:
    """The estimate of time with its parts, and then each memory by instruction."""
    data = {
        "device": device_data(verdict.tilings.device),
        "tiling": tiling_data(verdict.tiling) if verdict.tiling else None,
        "alternatives": list(map(tiling_data, verdict.alternatives)),
    }
    return Outcome(f"\n{_tiling_text(verdict.tiling)}" if verdict.tiling else "", data)


def _tiling_text(tiling: DeviceTiling) -> str:
    limits = ", ".join(f"{name} {seconds_text(x)}" for name, x in tiling.limits.items() if x)
    rows = {
        "steps": tiling.summary().get("steps"),
        "time": f"{seconds_text(tiling.seconds)}, bound by {tiling.bound}" if tiling.fits else "",
        "each alone": limits if tiling.fits else "",
        "programs": f"{tiling.programs:,}"
        + (f", {tiling.programs_per_core} at a time on each core" if tiling.fits else ""),
        "work": f"{tiling.flops:.3g} FLOPs; {bytes_text(tiling.bytes_read)} loaded; "
        f"{bytes_text(tiling.memory_bytes)} to or from the device's memory",
    }
    parts = ["\n".join(labelled(rows)), *map(_memory_text, tiling.memory)]
    return "\n\n".join([*parts, estimate_note(tiling.device)])


def _memory_text(use: MemoryUse) -> str:
    rows = [
        (amount_text(use.kind, x.amount), x.what, x.value.instruction.label if x.value else "")
        for x in use.items[:_ITEMS_SHOWN]
    ]
    if rest := use.items[_ITEMS_SHOWN:]:
        rows.append((amount_text(use.kind, sum(x.amount for x in rest)), f"{len(rest)} more", ""))
    amount, capacity = (amount_text(use.kind, n) for n in (use.amount, use.capacity))
    each = " for each thread" if use.kind == "registers" else ""
    excess = ", which is too much" if use.amount > use.capacity else ""
    heading = f"{use.kind}: {amount} of {capacity}{each}{excess}"
    return "\n  ".join([heading, *columns(rows, right=[0])])
