"""Finds the modules in a folder that `--xla_dump_to` wrote."""

import re
from pathlib import Path

from symtile.errors import ArgumentError

# As in module_0003.jit_step.sm_9.0_gpu_after_optimizations.txt. A prefix may come before it.
_DUMPED = re.compile(
    r"(?:.*\.)?(?P<module>module_[0-9]+(?:\.[^.]+)?)\..*?(?P<stage>before|after)_optimizations\.txt"
)


def module_files(folder: Path) -> dict[str, Path]:
    """The file of each module by its name, such as `module_0003.jit_step`, the largest first.

    That is the compiled text, or the text before optimizations if the compiler did not finish.
    A folder with neither has a module for each `.hlo` file.
    """
    try:
        sizes = {path: path.stat().st_size for path in sorted(folder.iterdir()) if path.is_file()}
    except OSError as error:
        raise ArgumentError(f"cannot read {folder}", cause=error.strerror or "") from None
    found: dict[str, Path] = {}
    for path in sizes:
        match = _DUMPED.fullmatch(path.name)
        if match and (match["stage"] == "after" or match["module"] not in found):
            found[match["module"]] = path
    found = found or {path.stem: path for path in sizes if path.suffix == ".hlo"}
    if not found:
        raise ArgumentError(
            f"cannot read a module from the folder {folder}",
            cause="no file's name ends in _optimizations.txt or .hlo",
            fix="make a dump with XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_as_text'",
        )
    return dict(sorted(found.items(), key=lambda entry: -sizes[entry[1]]))


def module_file(folder: Path, name: str | None = None) -> Path:
    """The file of the largest module, or of the one with this name, number or function's name."""
    files = module_files(folder)
    if name is None:
        return next(iter(files.values()))
    if name in files:
        return files[name]
    wanted = f"module_{name.zfill(4)}" if name.isdecimal() else name
    matches = [module for module in files if wanted in module.split(".")]
    if len(matches) != 1:
        raise ArgumentError(
            f"{folder} has {len(matches) or 'no'} modules named {name!r:.80}",
            fix=f"use one of {', '.join(matches or files):.400}",
        )
    return files[matches[0]]
