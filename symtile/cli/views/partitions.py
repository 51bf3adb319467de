"""Shows a partition: its steps, and why each array between them is stored."""

from collections.abc import Iterator, Sequence
from typing import Any

from symtile.cli.views.analyses import instruction_data
from symtile.cli.views.devices import device_data, tiling_data
from symtile.partition import Buffer, ControlStep, Cut, KernelStep, LibraryStep, Partition
from symtile.render.captions import estimate_note, source_text
from symtile.render.listing import ListedStep, counts_text, equal_steps, listed_steps, reason_text
from symtile.render.names import short_names
from symtile.text import bytes_text, columns, seconds_text

_NAME_WIDTH = 28
_CUTS_SHOWN = 2  # for each step
_HEADINGS = ("step", "tiles", "bytes", "time", "bound", "source", "stores")


def partition_text(partition: Partition, top: int | None) -> str:
    """The steps in order. If they are more than `top`, that many of the distinct ones, by time."""
    listed = listed_steps(partition)
    totals = (
        f"{bytes_text(partition.bytes_moved)} read and written, {partition.flops:.3g} FLOPs, "
        f"about {seconds_text(partition.seconds)}"
    )
    lines = [f"{partition.name} on the {partition.device.name}: {counts_text(listed)}; {totals}"]
    if top is None or len(listed) <= top:
        shown, headings = listed, ["#"]
        leads = [[str(entry.number)] for entry in listed]
    else:
        groups = equal_steps(listed)
        shown, headings = [group[0] for group in groups[:top]], ["share", "runs"]
        total = sum(x.total_seconds for group in groups for x in group) or 1
        shares = [sum(x.total_seconds for x in group) / total for group in groups]
        leads = [
            [f"{share:.1%}", f"{sum(x.runs.number for x in group):,}"]
            for share, group in zip(shares[:top], groups, strict=False)
        ]
        lines.append(
            f"The {len(shown)} costliest distinct steps take {sum(shares[:top]):.0%} of the time. "
            "--full lists all steps in order."
        )
    if shown:
        lines += ["", *_table(partition, shown, [headings, *leads], in_full=top is None)]
    lines += ["", estimate_note(partition.device), *_key(listed)]
    return "\n".join(lines)


def _table(
    partition: Partition,
    shown: Sequence[ListedStep],
    leads: Sequence[list[str]],
    *,
    in_full: bool,
) -> Iterator[str]:
    """A row for each step, after its `leads`, and under it the reasons for what it stores."""
    names = short_names((x.name for entry in shown for x in entry.step.outputs), _NAME_WIDTH)
    is_in_order, first = leads[0] == ["#"], len(leads[0])
    cells = [_HEADINGS, *(_cells(entry, names, is_in_order) for entry in shown)]
    rows = [[*lead, *row] for lead, row in zip(leads, cells, strict=True)]
    heading, *lines = columns(rows, right=[*range(first), first + 2, first + 3])
    margin = " " * (heading.index("step") + 2)
    yield heading
    for entry, line in zip(shown, lines, strict=True):
        yield line
        step, indent = entry.step, margin + "  " * len(entry.within) * is_in_order
        if isinstance(step, LibraryStep) and step.failure:
            yield f"{indent}no kernel: {step.failure}"
        reasons: dict[str, list[str]] = {}
        for cut in () if isinstance(step, ControlStep) else partition.cuts_of(step):
            reasons.setdefault(reason_text(cut), []).append(f"%{names[cut.buffer.name]}")
        for reason, stored in list(reasons.items())[: None if in_full else _CUTS_SHOWN]:
            subject = f" at {stored[0]}{', ...' * bool(stored[1:])}" if step.outputs[1:] else ""
            yield f"{indent}cut{subject}: {reason}"


def _cells(entry: ListedStep, names: dict[str, str], is_in_order: bool) -> tuple[str, ...]:
    step = entry.step
    largest, others = entry.largest_output, len(step.outputs) - 1
    return (
        "  " * len(entry.within) * is_in_order + step.name,
        entry.how,
        bytes_text(step.bytes_moved),
        entry.time,
        step.tiling.bound if isinstance(step, KernelStep) else "",
        source_text(entry.main_instruction),
        f"%{names[largest.name]} {largest.type}" + (f" and {others} more" if others else ""),
    )


def _key(listed: Sequence[ListedStep]) -> Iterator[str]:
    steps = [entry.step for entry in listed]
    if any(isinstance(step, LibraryStep) for step in steps):
        yield "A step with no kernel counts at a floor (>): its bytes at full bandwidth."
    if any(isinstance(step, ControlStep) and step.trips is None for step in steps):
        yield "A loop of unknown trips counts one, and a conditional counts its slowest branch."
    yield "--materialize NAME forces a cut, and --fuse NAME forbids one."


def partition_data(partition: Partition) -> dict[str, Any]:
    listed = listed_steps(partition)
    return {
        "program": partition.name,
        "device": device_data(partition.device),
        "seconds": partition.seconds,
        "bytes_moved": partition.bytes_moved,
        "flops": partition.flops,
        "kernels": [_step_data(x) for x in listed if isinstance(x.step, KernelStep)],
        "other_steps": [_step_data(x) for x in listed if not isinstance(x.step, KernelStep)],
    }


def _step_data(entry: ListedStep) -> dict[str, Any]:
    step = entry.step
    data = {
        "number": entry.number,
        "name": step.name,
        "within": entry.within[-1] if entry.within else None,
        "runs": entry.runs.number,
        "runs_known": entry.runs.is_known,
        "instructions": [x.name for x in step.instructions],
        "inputs": list(map(_buffer_data, step.inputs)),
        "outputs": list(map(_buffer_data, step.outputs)),
        "bytes_moved": step.bytes_moved,
        "flops": step.flops,
        "seconds": step.seconds,
    }
    if isinstance(step, KernelStep):
        return data | {"tiling": tiling_data(step.tiling)}
    if isinstance(step, LibraryStep):
        return data | {"kind": step.kind, "failure": step.failure}
    assert isinstance(step, ControlStep)
    return data | {"kind": step.instruction.opcode, "trips": step.trips}


def _buffer_data(buffer: Buffer) -> dict[str, Any]:
    return {"name": buffer.name, "type": str(buffer.type), "bytes": buffer.nbytes}


def cuts_data(cuts: Sequence[Cut]) -> dict[str, Any]:
    listed = [
        {
            "name": cut.buffer.name,
            "kind": cut.kind,
            "reason": cut.reason,
            "instruction": instruction_data(cut.instruction) if cut.instruction else None,
        }
        for cut in cuts
    ]
    return {"cuts": listed}


def partition_pseudocode(partition: Partition) -> str:
    """Each step under a comment. Of equal kernels, only the first is written out."""
    parts, first_numbers = [], dict[str, int]()
    for entry in listed_steps(partition):
        step = entry.step
        outputs, inputs = (
            ", ".join(f"%{x.name}" for x in xs) for xs in (step.outputs, step.inputs)
        )
        place = f", within step {entry.within[-1]}" if entry.within else ""
        text = f"# {entry.number}. {outputs} = {step.name}({inputs}): {entry.how}{place}"
        if isinstance(step, KernelStep):
            first = first_numbers.setdefault(step.name, entry.number)
            text += (
                f"\n{step.tiling.kernel()}" if first == entry.number else f", as in step {first}"
            )
        parts.append(text)
    return "\n\n".join(parts) + "\n"
