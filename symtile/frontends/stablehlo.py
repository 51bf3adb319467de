"""Reads StableHLO and serialized HLO protos. jaxlib turns both into HLO text."""

import importlib
import re
import sys
from typing import Any

from symtile.errors import ParseError, SymtileError, UnsupportedError
from symtile.frontends.hlo import read_hlo
from symtile.frontends.hlo.entry_layouts import with_row_major_layout
from symtile.program.program import Module

BYTECODE_MAGIC = b"ML\xefR"
FIX_THE_SIZES = (
    "give each axis a number: lower or export the function again with concrete shapes, "
    "such as jax.ShapeDtypeStruct((8, 128), dtype)"
)

# jaxlib's own error, and those that its bindings make of the exceptions of C++.
_JAXLIB_ERRORS = (RuntimeError, ValueError, IndexError, OverflowError, MemoryError)
_OWN_TEXT = "-"  # the file that MLIR names for an operation that has no location of its own
_DIAGNOSTIC = re.compile(r"(?:(\S+):([0-9]+):([0-9]+): )?error: (.*)")
_PRODUCER = re.compile(rb"StableHLO_v([0-9]{1,4})\.([0-9]{1,4})\.[0-9]+")
_READER = re.compile(r"using StableHLO v([0-9]+)\.([0-9]+)")
_SYMBOLIC_TYPE = re.compile(r"tensor<(?:[0-9]+x)*[?*]")
_PUBLIC_FUNCTION = re.compile(r"\bfunc\.func\s+(?:public\s+)?(@[\w$.]+)")


def read_stablehlo(content: str | bytes) -> Module:
    """The module in StableHLO text or bytecode. An instruction's line is its line in that text."""
    mlir = import_from_jax("jaxlib._jax", "StableHLO").mlir
    if isinstance(content, str):
        content = _with_main(content).encode(errors="replace").decode()
    try:
        computation = mlir.mlir_module_to_xla_computation(content, use_tuple_args=False)
        text = whole_text(computation.as_hlo_module())
    except UnicodeDecodeError as error:  # jaxlib's message quotes bytes of a damaged file
        raise _refusal(error.object.decode(errors="replace"), content) from None
    except _JAXLIB_ERRORS as error:
        raise _refusal(str(error), content) from None
    module = read_unseen(text)
    # XLA gives the root whatever layout makes transposes free, but StableHLO has no layouts.
    module.computation.result_type = with_row_major_layout(module.computation.result_type)
    return module


def read_proto(content: bytes) -> Module:
    """The module in an `HloModuleProto`, or in the `HloProto` or `HloSnapshot` around one."""
    client = import_from_jax("jaxlib.xla_client", "a serialized HLO proto")
    module_class = sys.modules[client.XlaComputation.__module__].HloModule
    while (inner := _first_field(content)).startswith(b"\n"):  # a module's first field is its name
        content = inner
    try:
        return read_unseen(whole_text(module_class.from_serialized_hlo_module_proto(content)))
    except _JAXLIB_ERRORS as error:
        raise ParseError(
            "this is binary data, but no whole HLO proto",
            cause=str(error).partition("\n")[0][:300],
            fix="is the file cut off? Dump it again, or as text with --xla_dump_hlo_as_text",
        ) from None


def import_from_jax(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UnsupportedError(
            f"reading {purpose} needs JAX", cause=str(error), fix="pip install 'symtile[jax]'"
        ) from None


def whole_text(hlo_module: Any) -> str:
    """The text of jaxlib's `HloModule`, which by default would elide large constants."""
    # The home of the options varies with the version.
    options = sys.modules[type(hlo_module).__module__].HloPrintOptions()
    options.print_large_constants = True
    return str(hlo_module.to_string(options))


def read_unseen(text: str) -> Module:
    """Reads HLO text that jaxlib wrote. The user never sees it, so no line may refer to it."""
    module = read_hlo(text)
    for callee in module.computations.values():
        for x in callee.instructions:
            x.line = 0
            if x.source and x.source.file == _OWN_TEXT:
                x.line, x.source = x.source.line, None
    return module


def _with_main(text: str) -> str:
    """XLA starts at `@main`. Without one, the first public function takes that name."""
    if re.search(r'@main\b(?![$.])|"main"', text) or not (first := _PUBLIC_FUNCTION.search(text)):
        return text
    return text[: first.start(1)] + "@main".ljust(len(first[1])) + text[first.end(1) :]


def _first_field(message: bytes) -> bytes:
    """The contents of a protocol buffer's field number 1, if it comes first and is whole."""
    header = re.match(rb"\n([\x80-\xff]{0,9}[\x00-\x7f])", message)
    if header is None:
        return b""
    length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(header[1]))
    field = message[header.end() : header.end() + length]
    return field if len(field) == length else b""


def _refusal(message: str, content: str | bytes) -> SymtileError:
    """The error for jaxlib's `message`, whose first diagnostic is the cause."""
    found = _DIAGNOSTIC.search(message)
    file, line, column, problem = found.groups("") if found else ("", "", "", message)
    problem = problem.partition("\n")[0][:300]
    reader = _READER.search(message)  # it is named only if the content does not parse
    if not reader and _SYMBOLIC_TYPE.search(message):
        return UnsupportedError(
            "the StableHLO has a symbolic dimension", cause=problem, fix=FIX_THE_SIZES
        )
    if "Only dense elements" in problem:
        return UnsupportedError(
            "the StableHLO has a constant that is elided, or held as a dense_resource",
            fix="print it with every constant written out, as Lowered.as_text() does",
        )
    if isinstance(content, str) and file == _OWN_TEXT:
        start = sum(len(text) + 1 for text in content.split("\n")[: max(int(line) - 1, 0)])
        is_cut_off = reader and content.count("{") > content.count("}")
        fix = "is the file cut off?" if is_cut_off else ""
        return ParseError.at(content, min(start + int(column) - 1, len(content)), problem, fix=fix)
    if not reader or isinstance(content, str):
        place = f"{file}:{line}: " if file and file != _OWN_TEXT else ""
        return ParseError("XLA cannot read this StableHLO", cause=place + problem)
    producer = _PRODUCER.search(content, 0, 64)
    if producer and tuple(map(int, producer.groups())) > tuple(map(int, reader.groups())):
        return ParseError(
            f"{producer[0].decode()} wrote this bytecode, but jaxlib reads up to "
            f"v{reader[1]}.{reader[2]}",
            cause=problem,
            fix="upgrade JAX, or serialize the program for an older version",
        )
    return ParseError(
        "cannot read this MLIR bytecode", cause=problem, fix="is the file cut off? Write it again"
    )
