"""Reads a command's INPUT, and loads it as a symbolic tile, a program, an analysis or tilings.

Each function imports the stage that it needs, so that a command loads no others.
"""

from __future__ import annotations

import codecs
import os
import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from symtile.errors import ArgumentError, LimitError
from symtile.frontends.content import decoded
from symtile.text import counted

if TYPE_CHECKING:
    import numpy as np

    from symtile.arguments import Shape
    from symtile.dtypes import Array
    from symtile.graph.inline import Value
    from symtile.program import Analysis, Program
    from symtile.tiling import Constraint, SymbolicTile

MAX_INPUT_BYTES = 1 << 28

_STDIN = 0
_OPENING = 1 << 16  # as much of an input as tells its kind
_MAP = re.compile(r"[\s\ufeff]*(\(|KNOWN\s+EMPTY|(#[\w.]+\s*=\s*)?(affine_map|#xla[\w.]*)\s*<)")
_CUTE = re.compile(r"[\s\ufeff]*+(S\w*+\s*[<(]|SW_[0-9]|[-0-9_?(),\s]++:|\([\s(]*+[_]?[0-9])")
_ONLY_IN_EINOPS = re.compile(r"[()0-9_=]")
_AXIS_LENGTH = re.compile(r"[\s,;]+(\w+)\s*=\s*([0-9]{1,40})\b")


@dataclass
class Input:
    """INPUT. The kind "hlo" stands for a program in any form, and "map" for any notation of maps.

    `notes` collects what the user should know about how it was read.
    """

    kind: Literal["map", "hlo", "einsum"]
    text: str  # nothing for a program that is not on the command line itself
    name: str  # the file's name, or nothing for text on the command line
    content: bytes | None = None  # of a program's file, unless that is to be read by its name
    notes: list[str] = field(default_factory=list)


def read_input(options: Namespace) -> Input:
    """INPUT, from a file, standard input or the command line itself, and its kind."""
    given: str = options.input
    if options.shapes is not None:
        return _with_shapes(given, options.shapes)
    if given != "-" and given.lower().endswith(".pt2"):
        return Input("hlo", "", given)
    if given == "-" or os.path.exists(given):
        content, name = _read(given), "stdin" if given == "-" else given
        return _as_map(content, name) or Input("hlo", "", name, content)
    if found := _as_map(given, ""):
        return found
    if "=" in given:
        return Input("hlo", given, "")
    raise ArgumentError(
        f"{given!r:.200} is neither a file nor a map",
        fix="give a path, '-', a map like '(d0) -> (d0 * 2), domain: d0 in [0, 9]', a CuTe layout, "
        "or an einsum equation or an einops pattern with --shapes",
    )


def _as_map(content: str | bytes, name: str) -> Input | None:
    """The input, if `content` is a map or a CuTe layout."""
    opening = decoded(content[:_OPENING])
    if _CUTE.match(opening) and "->" not in opening and "=" not in opening:
        from symtile.affine import IndexingMap

        return Input("map", str(IndexingMap.from_cute(decoded(content))), name)
    return Input("map", decoded(content), name) if _MAP.match(opening) else None


def _with_shapes(text: str, shapes: Sequence[Shape]) -> Input:
    """An einsum equation, or an einops pattern with its lengths, as in `(h w) -> w h, h=4`."""
    if len(shapes) != 1 or not _is_einops(text, len(shapes[0])):
        return Input("einsum", text, "")
    from symtile.affine.bridges.einops import map_from_einops

    lengths = {name: int(length) for name, length in _AXIS_LENGTH.findall(text)}
    return Input("map", str(map_from_einops(_AXIS_LENGTH.sub("", text), shapes[0], lengths)), "")


def _is_einops(text: str, rank: int) -> bool:
    """Whether `text` can only be einops: it has what einsum lacks, or words for the axes."""
    if _ONLY_IN_EINOPS.search(text):
        return True
    left, arrow, _ = text.partition("->")
    words = left.replace("...", " ").split()
    return bool(arrow) and "," not in left and len(words) <= rank < len("".join(words))


def _read(path: str) -> bytes:
    try:
        with open(_STDIN if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(MAX_INPUT_BYTES + 1)
    except OSError as error:
        name = "standard input" if path == "-" else path
        raise ArgumentError(f"cannot read {name}", cause=error.strerror or "") from None
    if len(content) > MAX_INPUT_BYTES:
        raise LimitError(f"{path} has over {MAX_INPUT_BYTES:,} bytes", fix="cut out one module")
    if not content.removeprefix(codecs.BOM_UTF8).strip():
        raise ArgumentError(f"{path} is empty", fix="put a map or a program in it")
    return content


def element_dtype(options: Namespace) -> np.dtype[Any]:
    """The type that `--dtype` names. A name means what it does in symtile's own output."""
    from symtile.dtypes import as_dtype

    return as_dtype(options.dtype or "f32", "--dtype", xla=True)


def with_requirements(constraint: Constraint, options: Namespace) -> Constraint:
    """`constraint`, and each `--require`."""
    from symtile.tiling import require

    for rule in options.require or ():
        constraint &= require.parse(rule, rank=len(constraint.extents))
    return constraint


def load_tile(source: Input, options: Namespace) -> SymbolicTile:
    """The symbolic tile of an INPUT that is a map."""
    from symtile.affine import IndexingMap
    from symtile.tiling import SymbolicTile

    if options.fusion or any(options.output or ()) or options.materialize or options.inputs:
        raise ArgumentError(
            "--fusion, --output, --materialize and --inputs are for programs, but INPUT is a map"
        )
    return SymbolicTile.from_indexing_map(IndexingMap.parse(source.text), options.out_shape)


def load_program(source: Input, options: Namespace) -> Program:
    """The program that INPUT and `--fusion` name."""
    if source.kind == "hlo":
        from symtile.frontends.loading import load, read_program
        from symtile.program.program import Modules

        if options.dtype or options.out_shape:
            raise ArgumentError(
                "--dtype and --out-shape are not for a program, which has its types"
            )
        content = source.content or source.text
        module = read_program(content) if content else load(Path(source.name))
        for one in module.modules.values() if isinstance(module, Modules) else [module]:
            source.notes += [note for note in one.computation.notes if note not in source.notes]
        return module[options.fusion] if options.fusion else module
    if options.fusion:
        raise ArgumentError("--fusion is for HLO, and not for a map or an equation")
    if source.kind == "einsum":
        from symtile.ops.einsum import einsum_program

        return einsum_program(source.text, options.shapes, element_dtype(options))
    from symtile.affine import IndexingMap
    from symtile.program import from_map

    return from_map(IndexingMap.parse(source.text), None, options.out_shape, element_dtype(options))


def analyze(
    program: Program,
    outputs: Sequence[int | str],
    source: Input,
    options: Namespace,
    *,
    cut_loops: bool = False,
) -> Analysis:
    """The analysis of some outputs, with the reductions cut that the options ask for.

    Without `--reductions`, they are cut if `--tile` has more sizes than the output has axes.
    Without either, they are cut for an einsum, and with `cut_loops`.
    """
    analyzed = partial(program.analyze, outputs, materialize=options.materialize or ())
    if options.reductions is not None:
        return analyzed(reductions=options.reductions or True)
    if options.tile is None:
        return analyzed(reductions=cut_loops or source.kind == "einsum")
    analysis, count = analyzed(), len(options.tile)
    if count > len(analysis.shape):
        analysis = analyzed(reductions=True)
    if count != len(analysis.extents):
        fix = f"give one for each axis of {analysis.shape}"
        if analysis.reductions:
            fix += f", or of {analysis.extents} to cut reductions too"
        raise ArgumentError(
            f"--tile has {counted(count, 'size')}, but the output is {analysis.output.type}",
            fix=fix,
        )
    return analysis


def load_analysis(source: Input, options: Namespace) -> Analysis:
    """The analysis of the outputs that `--output` names, or of the first."""
    return analyze(load_program(source, options), options.output or [0], source, options)


def read_arrays(path: Path, inputs: Sequence[Value], parameters: int) -> list[Array]:
    """A program's arguments, from an `.npz` file.

    The `inputs` after the first `parameters` are materialized values, which the file may lack.
    """
    import zipfile
    import zlib

    import numpy as np

    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
            keys = _argument_keys(saved.files, inputs, parameters)
            arrays = [np.asarray(saved[key]) for key in keys]
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ArgumentError(
            f"cannot read arrays from {path}",
            cause=getattr(error, "strerror", None) or str(error),
            fix="save them in order with numpy.savez(FILE, *args), or as arg0=..., arg1=...",
        ) from None
    for number, value in enumerate(inputs[: len(arrays)]):
        dtype = value.type.dtype
        if arrays[number].dtype == f"V{dtype.itemsize}":  # numpy saves bfloat16 as raw bytes
            arrays[number] = arrays[number].view(dtype)
    return arrays


def _argument_keys(saved: list[str], inputs: Sequence[Value], parameters: int) -> list[str]:
    """The keys `arg0`..., `arr_0`... or the inputs' names; or else all keys, in order."""
    namings = [
        [f"arg{number}" for number in range(len(inputs))],
        [f"arr_{number}" for number in range(len(inputs))],
        [value.name for value in inputs],
        [value.name.rpartition(".")[0] for value in inputs],  # JAX's parameter x is x.1
    ]
    for keys in (*namings, *(naming[:parameters] for naming in namings), saved):
        if len(keys) == len(set(keys)) in (len(inputs), parameters) and set(keys) <= set(saved):
            return keys
    raise ValueError(f"the program takes {parameters}, and the file has {saved!s:.200}")
