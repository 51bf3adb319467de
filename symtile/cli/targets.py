"""Reads `--target`, which names sets of rules, a device, or a file with a device's figures."""

from __future__ import annotations

import json
import tomllib
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

from symtile.analysis.verdicts import ProgramVerdict
from symtile.cli import inputs
from symtile.cli.inputs import Input
from symtile.errors import ArgumentError, SymtileError, UnsupportedError
from symtile.program import Analysis
from symtile.tuning import (
    Device,
    DeviceTilings,
    Gpu,
    Target,
    Tilings,
    as_device,
    split_targets,
)
from symtile.tuning.targets import GPU_TARGETS

DEFAULT_GPU, DEFAULT_TPU = "h100", "tpu-v5e"
DEFAULT_DEVICES = {"triton": DEFAULT_GPU, "pallas": DEFAULT_TPU}

_PARSERS = {".toml": tomllib.loads, ".json": json.loads}
_MAX_FILE_CHARACTERS = 1 << 16


class Hardware(NamedTuple):
    """What the `--target` options name."""

    device: Device | None
    rules: tuple[Target, ...]

    @property
    def targets(self) -> list[Device | Target]:
        return [self.device, *self.rules] if self.device else [*self.rules]


def read_hardware(options: Namespace, default: str | None = None) -> Hardware:
    """The targets that are given, with the `default` device if they have none."""
    named = [
        _read_device(Path(name)) if Path(name).suffix.lower() in _PARSERS else name
        for name in options.target or ()
    ]
    device, rules = split_targets(named)
    if device is None and default:
        device = as_device(default)
    has_launch = options.warps is not None or options.stages is not None
    if (has_launch or options.triton_configs) and not isinstance(device, Gpu):
        raise ArgumentError(
            "--warps, --stages and --triton-configs are for a kernel on a GPU",
            fix=f"name one, as in --target {DEFAULT_GPU}",
        )
    if has_launch and options.tile is None:
        raise ArgumentError("--warps and --stages go with --tile", fix="give the sizes too")
    return Hardware(device, rules)


def required_device(options: Namespace, default: str) -> Device:
    """For a command that estimates times, which no set of rules can."""
    device, rules = read_hardware(options, default)
    if rules or device is None:
        raise ArgumentError(
            f"{options.run.__name__} takes a device, but {rules[0].name} is a set of rules",
            fix=f"name one, as in --target {default}",
        )
    return device


def language_of(device: Device) -> str:
    return "triton" if isinstance(device, Gpu) else "pallas"


def require_language(hardware: Hardware, language: str | None) -> None:
    """Refuses Pallas for a GPU, and Triton for a TPU."""
    languages = {rules.name: "triton" for rules in hardware.rules if rules in GPU_TARGETS}
    if device := hardware.device:
        languages[device.name] = language_of(device)
    for name, own in languages.items():
        if language in DEFAULT_DEVICES and language != own:
            kind = "GPUs" if language == "triton" else "TPUs"
            raise UnsupportedError(
                f"{language.title()} kernels are for {kind}, and not for the target {name}",
                fix=f"use a target such as {DEFAULT_DEVICES[language]}",
            )


def tilings_of(
    analysis: Analysis, hardware: Hardware, options: Namespace
) -> Tilings | DeviceTilings:
    """The tilings that suit the hardware, `--memory` and `--require`."""
    language = "pallas" if options.pallas else options.to
    require_language(hardware, language)
    return analysis.tilings(hardware.targets, options.memory, require=options.require or [])


def load_tilings(source: Input, hardware: Hardware, options: Namespace) -> Tilings | DeviceTilings:
    """The tilings of the outputs that `--output` names, or of the first. A device cuts loops."""
    program, outputs = inputs.load_program(source, options), options.output or [0]
    analysis = inputs.analyze(program, outputs, source, options, cut_loops=bool(hardware.device))
    return tilings_of(analysis, hardware, options)


def verdict_on_tile(tilings: Tilings | DeviceTilings, options: Namespace) -> ProgramVerdict:
    """The verdict on `--tile`, at any `--warps` and `--stages`."""
    if isinstance(tilings, Tilings):
        return tilings.limits.check(options.tile)
    return tilings.check(options.tile, num_warps=options.warps, num_stages=options.stages)


def _read_device(path: Path) -> Device:
    """The device that the file's `base` names, with the file's other entries as its figures."""
    fix = 'give it a base and your own figures, such as base = "h100" and cores = 114'
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_CHARACTERS + 1)
        if len(text) > _MAX_FILE_CHARACTERS:
            raise ValueError(f"it has over {_MAX_FILE_CHARACTERS:,} characters")
        figures: Any = _PARSERS[path.suffix.lower()](text)
        if not isinstance(figures, dict) or "base" not in figures:
            raise ValueError("it names no base")
    except (OSError, ValueError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise ArgumentError(f"cannot read a device from {path}", cause=cause, fix=fix) from None
    try:
        return as_device(figures.pop("base")).replace(**{"name": path.stem, **figures})
    except SymtileError as error:
        error.message = f"{path}: {error.message}"
        raise
