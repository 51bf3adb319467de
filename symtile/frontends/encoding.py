"""Reads text as editors and shells save it."""

import codecs

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def decoded(content: str | bytes) -> str:
    """The text without a byte-order mark, and with plain line ends."""
    if isinstance(content, bytes):
        encoding = "utf-16" if content.startswith(UTF16_MARKS) else "utf-8"
        content = content.decode(encoding, "replace")
    text = content.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
