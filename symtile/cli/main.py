"""Parses a command line, runs the command, prints its outcome and gives the exit status."""

import argparse
import errno
import gc
import io
import json
import os
import re
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, NoReturn, TextIO

from symtile import __version__
from symtile.cli.commands import COMMANDS
from symtile.cli.files import refuse_to_overwrite_input
from symtile.cli.inputs import read_input
from symtile.cli.outcome import Exit, Outcome, show_error, stacked
from symtile.errors import ArgumentError, LimitError, ParseError, SymtileError
from symtile.text import escape_controls

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_MODULES_NAMED = 4
_EPILOG = """\
examples:
  symtile explain '(d0) -> (d0 floordiv 6, d0 mod 6), domain: d0 in [0, 47]' --tile 4
  symtile tiles 'ij,jk->ik' --shapes 4096x4096 4096x4096 --dtype bf16 --target h100
  symtile partition model.hlo --target h100

exit status: 0 valid or done, 1 invalid or a mismatch, 2 bad input, 3 unknown"""


def _integers(text: str) -> tuple[int, ...]:
    """Reads `4,7`, `4x7`, `4 7`, `(4, 7)` or `[4, 7]`."""
    words = [word for word in re.split(r"[\s,xX\u00d7]+", text.strip().strip("()[]")) if word]
    if not all(re.fullmatch(r"[0-9]{1,40}", word) for word in words):
        raise argparse.ArgumentTypeError(f"{text!r:.60} is not a list of sizes, such as 4,7 or 4x7")
    return tuple(map(int, words))


def _number_or_name(text: str) -> int | str:
    return int(text) if re.fullmatch(r"\s*[-+]?[0-9]{1,40}\s*", text) else text


def _option(metavar: str, help: str, **settings: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **settings}


_COMMON_OPTIONS: dict[str, dict[str, Any]] = {
    "input": _option(
        "INPUT",
        "a map, a CuTe layout, a file (HLO, StableHLO, .pt2 or a map), a dump's folder, or -",
    ),
    "--json": {"action": "store_true", "help": "print JSON"},
    "--out-shape": _option("SHAPE", "a map's output, if past its bounds", type=_integers),
    "--module": _option("NAME", "one module of a dump's folder (default: the largest)"),
    "--fusion": _option("NAME", "one fusion or computation of a module"),
    "--output": _option(
        "N|NAME",
        "a program's output, or any instruction; several share one kernel",
        type=_number_or_name,
        action="append",
    ),
    "--materialize": _option(
        "NAME",
        "instructions to store: cuts of a partition, or further inputs of one kernel",
        nargs="+",
        action="extend",
    ),
    "--reductions": _option(
        "NAME",
        "also cut the axes that a program's instructions reduce: all, or those named",
        nargs="*",
    ),
    "--shapes": _option(
        "SHAPE", "INPUT is an einsum or an einops pattern of these", type=_integers, nargs="+"
    ),
}
# A command names those that it takes.
_OPTIONS: dict[str, dict[str, Any]] = {
    "--to": {"choices": ["triton", "pallas", "pseudocode"], "help": "the language"},
    "--tile": _option("SIZES", "such as 4,7", type=_integers),
    "--require": _option(
        "RULE", "such as '8 divides t0', 't1 is a power of two' or 't0 <= 64'", action="append"
    ),
    "--target": _option(
        "TARGET",
        "a device (a100, h100, b200, mi300x, tpu-v5e, tpu-v5p, tpu-v6e, or your own in a .toml or "
        ".json file), or a set of rules (triton, pallas-tpu, tma); several combine",
        action="append",
    ),
    "--memory": _option("BYTES", "for live tiles, or less than a device has; such as 64KiB"),
    "--warps": _option("N", "Triton's num_warps (default: the best)", type=int),
    "--stages": _option("N", "Triton's num_stages (default: the best)", type=int),
    "--triton-configs": {"action": "store_true", "help": "also print them for triton.autotune"},
    "--fuse": _option(
        "NAME", "instructions that a partition must not store", nargs="+", action="extend"
    ),
    "--donate": _option(
        "NAME", "arguments that a partition may update in place", nargs="+", action="extend"
    ),
    "--pallas": {"action": "store_true", "help": "also print the Pallas block specs"},
    "--dtype": _option("DTYPE", "the elements of a map or an einsum, such as bf16"),
    "--svg": _option("FILE", "also write the picture", type=Path),
    "--inputs": _option("NPZ", "a program's arguments", type=Path),
    "--seed": _option("SEED", "for a program's random arguments", type=int, default=0),
    "--top": _option("N", "how many to list", type=int),
    "--full": {"action": "store_true", "help": "print everything, also of a large program"},
    "-o": _option("FILE", "the file to write", type=Path),
}


class _CommandLineParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ArgumentError(message, fix=f"see '{self.prog} --help'")


def _build_parser() -> argparse.ArgumentParser:
    parser = _CommandLineParser(
        prog="symtile",
        description="Derives symbolic tiles from an indexing map, a program or an einsum equation.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"symtile {__version__}")
    # An option that a command does not take reads as None, like one that was not given.
    known = [*_COMMON_OPTIONS, *_OPTIONS]
    parser.set_defaults(**{flag.lstrip("-").replace("-", "_"): None for flag in known})
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for run, summary, flags, required, without in COMMANDS:
        subparser = subparsers.add_parser(
            run.__name__, help=summary, description=summary, allow_abbrev=False
        )
        subparser.set_defaults(run=run)
        for flag, settings in _COMMON_OPTIONS.items():
            if flag not in without:
                subparser.add_argument(flag, **settings)
        for flag in flags:
            subparser.add_argument(flag, required=flag in required, **_OPTIONS[flag])
    return parser


def run_process() -> NoReturn:
    """Runs `symtile` as a process of its own.

    Collecting cycles, and tearing down modules at exit, would take a sixth of a short command. All
    output has been flushed by then.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    os._exit(main())


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs `symtile`, and returns its exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
    as_json = "--json" in arguments
    try:
        outcome, stream = _run(arguments), sys.stdout
    except SymtileError as error:
        outcome, stream = show_error(error), sys.stdout if as_json else sys.stderr
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except Exception:  # Python would exit with 1, which here means that sizes are invalid
        apology = "symtile: this is a fault in symtile; please report it"
        _print_to_stderr(traceback.format_exc() + apology)
        return Exit.INTERNAL_ERROR
    try:
        _print(json.dumps(outcome.data, indent=2) if as_json else outcome.text, stream)
    except BrokenPipeError:
        return Exit.PIPE_CLOSED
    except OSError as error:
        failure = SymtileError("cannot write to standard output", cause=error.strerror or "")
        _print_to_stderr(show_error(failure).text)
        return Exit.BAD_INPUT
    return outcome.status


def _run(arguments: Sequence[str]) -> Outcome:
    try:
        with redirect_stdout(io.StringIO()) as printed:
            options = _build_parser().parse_args(arguments)
    except SystemExit:  # argparse has answered --help or --version
        return Outcome(printed.getvalue().rstrip(), {"text": printed.getvalue()})
    if options.shapes is None and os.path.isdir(options.input):
        options.input = str(_module_in_folder(Path(options.input), options.module))
    elif options.module is not None:
        raise ArgumentError(
            "--module is for a dump's folder", fix="pick a module of one text with --fusion"
        )
    for flag, path in (("-o", options.o), ("--svg", options.svg)):
        if path:
            refuse_to_overwrite_input(options.input, flag, path)
    source = read_input(options)
    try:
        outcome: Outcome = options.run(source, options)
    except MemoryError:
        raise LimitError("there is not enough memory", fix="try smaller shapes") from None
    except ParseError as error:
        if source.name and error.line:
            error.message = f"{source.name}: {error.message}"
        raise
    if not source.notes:
        return outcome
    notes = "\n".join(f"note: {note}" for note in source.notes)
    if outcome.text == outcome.data.get("source", "").removesuffix("\n"):
        _print_to_stderr(notes)  # since standard output is a module's source
        notes = ""
    return stacked(outcome, Outcome(notes, {"notes": source.notes}))


def _module_in_folder(folder: Path, name: str | None) -> Path:
    """The file to read. Where there was a choice, standard error says which, and what else."""
    from symtile.dumps.folders import module_file, module_files

    chosen = module_file(folder, name)
    if name is None and (others := list(module_files(folder))[1:]):
        more = ", ..." if others[_MODULES_NAMED:] else ""
        _print_to_stderr(
            f"reading {chosen.name}, the largest of {len(others) + 1} modules; "
            f"--module picks another: {', '.join(others[:_MODULES_NAMED])}{more}"
        )
    return chosen


def _print(text: str, stream: TextIO | None) -> None:
    """Prints and flushes. A character that the stream cannot encode is written as an escape."""
    if stream is None:  # it was closed when Python started
        raise OSError(errno.EBADF, "it is closed")
    encoding = stream.encoding or "utf-8"
    text = escape_controls(text).encode(encoding, "backslashreplace").decode(encoding)
    try:
        print(text, file=stream, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python tries again at exit
        raise


def _print_to_stderr(text: str) -> None:
    with suppress(OSError):
        _print(text, sys.stderr)
