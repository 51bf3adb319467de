"""Shows a partition: its steps, and why each array between them is stored."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from symtile.cli.views.analyses import instruction_data
from symtile.cli.views.devices import device_data, tiling_data
from symtile.graph import operations as ops
from symtile.partition import (
    Buffer,
    ControlStep,
    Cut,
    KernelStep,
    LibraryStep,
    Partition,
    PartitionStep,
)
from symtile.render.captions import estimate_note, source_text
from symtile.render.listing import (
    ListedStep,
    counts_text,
    equal_steps,
    listed_steps,
    reason_text,
    total_time_text,
)
from symtile.render.names import short_names
from symtile.text import bytes_text, columns

_NAME_WIDTH = 28
_CUTS_SHOWN = 2  # for each step
_INPUTS_NAMED = 4
_HEADINGS = ("step", "tiles", "bytes", "time", "bound", "source", "stores")


class _Row(NamedTuple):
    """A step in the table, after the `figures` that place it: its number, or its share and runs."""

    figures: tuple[str, ...]
    indent: str
    entry: ListedStep


def partition_text(partition: Partition, top: int | None) -> str:
    """The steps in order. If they are more than `top`, that many of the distinct ones, by time."""
    listed = listed_steps(partition)
    totals = (
        f"{bytes_text(partition.bytes_moved)} read and written, {partition.flops:.3g} FLOPs, "
        f"about {total_time_text(partition)}"
    )
    lines = [f"{partition.name} on the {partition.device.name}: {counts_text(listed)}; {totals}"]
    if top is not None and len(listed) > top:
        lines += _by_time(partition, listed, top)
    elif listed:
        rows = [_Row((str(x.number),), "  " * len(x.within), x) for x in listed]
        lines += ["", *_table(partition, ("#",), rows, None if top is None else _CUTS_SHOWN)]
    lines += ["", estimate_note(partition.device), *_key(partition, listed)]
    return "\n".join(lines)


def _by_time(partition: Partition, listed: list[ListedStep], top: int) -> list[str]:
    groups = equal_steps(listed)
    seconds = [sum(entry.total_seconds for entry in group) for group in groups]
    total, rows = sum(seconds) or 1, []
    for group, time in zip(groups[:top], seconds, strict=False):
        runs = sum(entry.runs.number for entry in group)
        rows.append(_Row((f"{time / total:.1%}", f"{runs:,}"), "", group[0]))
    heading = (
        f"The {len(rows)} costliest distinct steps take {sum(seconds[:top]) / total:.0%} of the "
        "time. --full lists all steps in order."
    )
    return [heading, "", *_table(partition, ("share", "runs"), rows, _CUTS_SHOWN)]


def _table(
    partition: Partition, headings: tuple[str, ...], rows: Sequence[_Row], most_cuts: int | None
) -> Iterator[str]:
    """A line for each row, and under it the reasons for what its step stores."""
    names = short_names((x.name for row in rows for x in row.entry.step.outputs), _NAME_WIDTH)
    first = len(headings)
    cells = [(*headings, *_HEADINGS), *(_cells(row, names) for row in rows)]
    heading, *lines = columns(cells, right=[*range(first), first + 2, first + 3])
    margin = " " * (heading.index("step") + 2)
    yield heading
    for row, line in zip(rows, lines, strict=True):
        yield line
        for reason in _reasons(partition, row.entry.step, names)[:most_cuts]:
            yield margin + row.indent + reason


def _cells(row: _Row, names: dict[str, str]) -> tuple[str, ...]:
    entry, step = row.entry, row.entry.step
    largest, others = entry.largest_output, len(step.outputs) - 1
    return (
        *row.figures,
        row.indent + step.name,
        entry.how,
        bytes_text(step.bytes_moved),
        entry.time,
        step.tiling.bound if isinstance(step, KernelStep) else "",
        source_text(entry.main_instruction),
        f"%{names[largest.name]} {largest.type}" + (f" and {others} more" if others else ""),
    )


def _reasons(partition: Partition, step: PartitionStep, names: dict[str, str]) -> list[str]:
    """Why the step has no kernel, if it should have one, and each distinct reason for a cut."""
    lines = [f"no kernel: {step.failure}"] if isinstance(step, LibraryStep) and step.failure else []
    stored: dict[str, list[str]] = {}
    for cut in () if isinstance(step, ControlStep) else partition.cuts_of(step):
        stored.setdefault(reason_text(cut), []).append(names[cut.buffer.name])
    for reason, (name, *others) in stored.items():
        place = f" at %{name}{', ...' if others else ''}" if len(step.outputs) > 1 else ""
        lines.append(f"cut{place}: {reason}")
    return lines


def _key(partition: Partition, listed: Sequence[ListedStep]) -> Iterator[str]:
    steps = [entry.step for entry in listed]
    if any(isinstance(step, LibraryStep) for step in steps):
        yield "A step with no kernel counts at a floor (>): the time to move its bytes."
    if any(isinstance(step, ControlStep) and step.trips is None for step in steps):
        yield "A loop of unknown trips counts one, and a conditional counts its slowest branch."
    if copied := list(dict.fromkeys(x.name for x in _copied_inputs(partition))):
        named = shlex.join(copied[:_INPUTS_NAMED]) + " ..." * (len(copied) > _INPUTS_NAMED)
        yield f"An input that is updated is copied whole, unless you add --donate {named}"
    yield "--materialize NAME forces a cut, and --fuse NAME forbids one."


def _copied_inputs(partition: Partition) -> Iterator[Buffer]:
    """The inputs that a step copies, to write a part of the copy."""
    inputs = {x.name: x for x in partition.inputs if not isinstance(x.value.operation, ops.Weight)}
    for step in partition.steps:
        sources = [step.operands[n].instruction for n in step.copies]
        for x in step.instructions if isinstance(step, KernelStep) else ():
            sources += x.operands[:1] if isinstance(x.operation, ops.DynamicUpdateSlice) else ()
        yield from (inputs[x.name] for x in sources if x.name in inputs)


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
        "in_place": [step.outputs[n].name for n in step.overwrites if n not in step.copies],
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
