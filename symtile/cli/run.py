"""Runs a command line: picks the command for the kind of input, and prints its outcome."""

import atexit
import errno
import gc
import importlib
import io
import json
import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from typing import TextIO

from symtile.cli.files import refuse_to_overwrite_input
from symtile.cli.inputs import read_input
from symtile.cli.options import build_parser
from symtile.cli.outcome import Exit, Outcome
from symtile.errors import (
    LimitError,
    MismatchError,
    ParseError,
    SymtileError,
    TilingError,
    UndecidedError,
)
from symtile.render.terminal import inert

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_STATUS_OF = {TilingError: Exit.INVALID, MismatchError: Exit.INVALID, UndecidedError: Exit.UNKNOWN}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs `symtile`, and returns its exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Collecting cycles during imports and at exit would take a sixth of a short command.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    as_json = "--json" in arguments
    try:
        outcome, stream = _run(arguments), sys.stdout
    except SymtileError as error:
        outcome, stream = _failure(error), sys.stdout if as_json else sys.stderr
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except Exception:  # Python would exit with 1, which here means that sizes are invalid
        _tell(f"{traceback.format_exc()}symtile: this is a fault in symtile; please report it")
        return Exit.INTERNAL_ERROR
    try:
        _print(json.dumps(outcome.data, indent=2) if as_json else inert(outcome.text), stream)
    except BrokenPipeError:
        return Exit.PIPE_CLOSED
    except OSError as error:
        _tell(f"symtile: cannot write to standard output\n  cause: {error.strerror}")
        return Exit.BAD_INPUT
    return outcome.status


def _run(arguments: Sequence[str]) -> Outcome:
    try:
        with redirect_stdout(io.StringIO()) as printed:
            options = build_parser().parse_args(arguments)
    except SystemExit:  # argparse has answered --help or --version
        return Outcome(printed.getvalue().rstrip(), {"text": printed.getvalue()})
    refuse_to_overwrite_input(options)
    return _dispatch(options)


def _print(text: str, stream: TextIO | None) -> None:
    """Prints at once. Python has None for a stream that was closed when it started."""
    if stream is None:
        raise OSError(errno.EBADF, "it is closed")
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python tries again at exit
        raise


def _tell(text: str) -> None:
    with suppress(OSError):
        _print(inert(text), sys.stderr)


def _dispatch(options: Namespace) -> Outcome:
    source = read_input(options)
    # Each module has a function for each of its commands, and is imported only when it is needed.
    has_hardware = options.command == "explain" and (
        options.pallas or options.target is not None or options.memory is not None
    )
    if has_hardware or options.command in ("tiles", "report"):
        module = "targets"
    else:
        module = "maps" if source.kind == "map" else "programs"
    command = getattr(importlib.import_module(f"symtile.cli.{module}"), options.command)
    try:
        outcome: Outcome = command(source, options)
    except MemoryError:
        raise LimitError("there is not enough memory", fix="try smaller shapes") from None
    except ParseError as error:
        if source.name and error.line:
            error.message = f"{source.name}: {error.message}"
        raise
    return outcome


def _failure(error: SymtileError) -> Outcome:
    data = {
        "type": type(error).__name__,
        "message": error.message,
        "cause": error.cause,
        "fix": error.fix,
    }
    status = _STATUS_OF.get(type(error), Exit.BAD_INPUT)
    return Outcome(f"symtile: {error}", {"error": data}, status)
