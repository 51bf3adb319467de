"""Gets a program's text or bytes from an argument, which may be a path."""

import codecs
import os
import re

from symtile.errors import ArgumentError, ArgumentTypeError, LimitError

MAX_TEXT_SIZE = 256 * 2**20
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

_NOT_IN_A_PATH = re.compile(r"[\0\n{=]|^\s*(HloModule\b|$)")


def is_text(given: str | os.PathLike[str]) -> bool:
    """Whether an argument is a program's text, and not a path."""
    if not isinstance(given, str) or not _NOT_IN_A_PATH.search(given):
        return False
    return not os.path.exists(given[:4096])


def content_of(given: object, function: str) -> str | bytes:
    """The text or the bytes that were given to `function`, or those of the file that was."""
    if not isinstance(given, str | bytes | bytearray | os.PathLike):
        raise ArgumentTypeError(
            f"{function} takes a path or a program's text, not {type(given).__name__}",
            fix="for a function, a model or one of their later stages, use from_jax or from_torch",
        )
    content: str | bytes
    if isinstance(given, bytes | bytearray):
        content = bytes(given)
    elif isinstance(given, str) and is_text(given):
        content = given
    else:
        content = _read_file(given)
    require_within_limit(len(content))
    return content


def _read_file(path: str | os.PathLike[str]) -> bytes:
    """The file's content, up to one byte past the limit."""
    try:
        with open(path, "rb") as file:
            return file.read(MAX_TEXT_SIZE + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise ArgumentError(f"cannot read {os.fspath(path)!r:.200}", cause=cause) from None


def require_within_limit(size: int) -> None:
    if size > MAX_TEXT_SIZE:
        raise LimitError(
            f"a program's text may take {MAX_TEXT_SIZE >> 20} MiB",
            fix="dump it without large constants",
        )


def decoded(content: str | bytes) -> str:
    """The text without a byte-order mark, and with plain line ends."""
    if isinstance(content, bytes):
        encoding = "utf-16" if content.startswith(UTF16_MARKS) else "utf-8"
        content = content.decode(encoding, "replace")
    text = content.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
