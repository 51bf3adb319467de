"""`load`: finds out what form a program is in, and hands it to the front end for that."""

import os
import re
from pathlib import Path

from symtile.errors import ParseError
from symtile.frontends.content import UTF16_MARKS, content_of, decoded, is_text
from symtile.frontends.hlo.loading import is_mlir, read_hlo
from symtile.frontends.stablehlo import BYTECODE_MAGIC, read_proto, read_stablehlo
from symtile.program.program import Module

_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_ZIP_MAGIC = b"PK\x03\x04"


def load(path_or_text: str | bytes | os.PathLike[str]) -> Module:
    """Reads HLO, StableHLO, an HLO proto or a serialized `Exported`, whichever the content is.

    A path may also name the folder of an XLA dump, which stands for its largest module, or a `.pt2`
    file of torch. That can run code as a pickle can, so read only one that you trust.

    >>> load("x = f32[6,8] parameter(0)\\nflat = f32[48] reshape(x)").outputs[0].shape
    (48,)
    """
    if isinstance(path_or_text, str | os.PathLike) and not is_text(path_or_text):
        path = Path(os.fsdecode(path_or_text))
        if path.suffix.lower() == ".pt2":
            from symtile.frontends.torch import read_pt2

            return read_pt2(path)
        if os.path.isdir(path):
            from symtile.dumps.folders import module_file

            path_or_text = module_file(path)
    return read_program(content_of(path_or_text, "load"))


def read_program(content: str | bytes) -> Module:
    """`load` for what is known to be a file's content, and not a path."""
    if isinstance(content, bytes):
        if content.startswith(BYTECODE_MAGIC):
            return read_stablehlo(content)
        has_controls = _CONTROL_BYTE.search(content, 0, 256)
        if has_controls and not content.startswith((b"HloModule", *UTF16_MARKS)):
            return _read_binary(content)
    text = decoded(content)
    return read_stablehlo(text) if is_mlir(text) else read_hlo(text)


def _read_binary(content: bytes) -> Module:
    if content.startswith(b"\n"):
        return read_proto(content)
    if content.startswith(_ZIP_MAGIC):
        raise ParseError(
            "this is a zip archive",
            fix="if torch.export.save wrote it and you trust it, give a path that ends in .pt2",
        )
    if BYTECODE_MAGIC in content:
        from symtile.frontends.jax import read_exported

        return read_exported(content)
    raise ParseError(
        "this is binary data of no form that symtile reads",
        fix="give HLO or StableHLO as text, StableHLO bytecode, an HLO proto or a .pt2 file",
    )
