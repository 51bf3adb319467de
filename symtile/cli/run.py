"""Runs a command line: picks the command for the kind of input, and prints its outcome."""

import atexit
import gc
import importlib
import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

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

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as shells report SIGINT and SIGPIPE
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
        outcome, stream = _dispatch(build_parser().parse_args(arguments)), sys.stdout
    except SymtileError as error:
        outcome, stream = _failure(error), sys.stdout if as_json else sys.stderr
    except KeyboardInterrupt:
        return _INTERRUPTED
    text = json.dumps(outcome.data, indent=2) if as_json else inert(outcome.text)
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python complains at exit
        return _PIPE_CLOSED
    return outcome.status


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
