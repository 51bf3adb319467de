"""Writes a command's output files, so that nothing of the user's is lost."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from symtile.errors import ArgumentError

_STDIN, _STDOUT, _STDERR = 0, 1, 2


def refuse_to_overwrite_input(given: str, option: str, path: Path) -> None:
    """Raises if the output file `path` is the INPUT that was `given`, under any of its names."""
    if os.path.isfile(path) and _is_same_file(path, _STDIN if given == "-" else given):
        raise ArgumentError(f"{option} would overwrite INPUT, {path}", fix="name another file")


def write_file(path: Path, text: str) -> None:
    """Writes `text` where `path` leads. A plain file gets all of it, or stays as it was."""
    try:
        stream = next((fd for fd in (_STDOUT, _STDERR) if _is_same_file(path, fd)), None)
        if stream is not None or (path.exists() and not path.is_file()):
            # Streams, devices and pipes cannot be replaced.
            with open(stream or path, "w", encoding="utf-8", closefd=stream is None) as file:
                file.write(text)
        else:
            _replace(Path(os.path.realpath(path)), text)
    except OSError as error:
        raise ArgumentError(
            f"cannot write {path}",
            cause=error.strerror or "",
            fix="name a writable file in a writable folder",
        ) from None


def _replace(path: Path, text: str) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".symtile-") as folder:
        draft = Path(folder, "draft")
        draft.write_text(text, encoding="utf-8")
        if os.path.lexists(path):
            path.open("a").close()  # fails for a read-only file, or a loop of links
            with suppress(PermissionError):  # only root may give a file away
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
            shutil.copymode(path, draft)
        os.replace(draft, path)


def _is_same_file(path: Path, other: str | int) -> bool:
    """Whether `path` leads to `other`, which is a path or an open descriptor."""
    try:
        return os.path.samestat(os.stat(path), os.stat(other))
    except (OSError, ValueError):
        return False
