"""Words on devices and their tilings that the report and the commands share."""

from collections.abc import Iterable
from pathlib import PurePath

from symtile.arguments import Shape
from symtile.graph.graph import Instruction
from symtile.text import bytes_text
from symtile.tuning import Device, DeviceTilings


def device_notes(tilings: DeviceTilings) -> list[str]:
    """What is computed, what the sizes past the output's stand for, and on which device."""
    analysis = tilings.analysis
    notes = [", ".join(f"{x} = {x.type}" for x in analysis.outputs)]
    for axis, loop in enumerate(analysis.reductions, len(analysis.shape)):
        names = ", ".join(f"%{x.name}" for x in loop.instructions)
        notes.append(f"t{axis} cuts {loop.extent} reduced by {names}")
    return [*notes, f"device {tilings.device.name}"]


def estimate_note(device: Device) -> str:
    return f"Times are estimates for the {device.name}: {device.calibration}."


def amount_text(kind: str, amount: int) -> str:
    """An amount of one kind of memory. Registers are counted, and all others are in bytes."""
    return f"{amount:,}" if kind == "registers" else bytes_text(amount)


def config_text(sizes: Shape, num_warps: int | None = None, num_stages: int | None = None) -> str:
    """Sizes as `--tile` takes them, with any warps and stages.

    >>> config_text((128, 256, 64), 8, 3), config_text((512, 128))
    ('128x256x64 w8 s3', '512x128')
    """
    options = [f"{letter}{n}" for letter, n in (("w", num_warps), ("s", num_stages)) if n]
    return " ".join(["x".join(map(str, sizes)) or "scalar", *options])


def source_text(instruction: Instruction) -> str:
    """The instruction's place in the user's code, without the file's folders."""
    source = instruction.source
    return str(source._replace(file=PurePath(source.file).name)) if source else ""


def least_cuts_heading(is_least: bool) -> str:
    if is_least:
        return "the least set to materialize"
    return "a set to materialize, with none to spare, though a smaller one may exist"


def materialize_fix(names: Iterable[str]) -> str:
    return f"no sizes are valid: materialize {' and '.join(f'%{name}' for name in names)}"
