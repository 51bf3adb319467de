"""The command line's grammar."""

import argparse
import re
from pathlib import Path
from typing import NoReturn

from symtile import __version__
from symtile.errors import ArgumentError

_EXAMPLE = "'(d0) -> (d0 floordiv 6, d0 mod 6), domain: d0 in [0, 47]'"
_EPILOG = f"""\
example:
  symtile explain {_EXAMPLE} --tile 4

exit status: 0 valid or done, 1 invalid or a mismatch, 2 bad input, 3 unknown"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ArgumentError(message, fix=f"see '{self.prog} --help'")


def integers(text: str) -> tuple[int, ...]:
    """Reads `4,7`, `4x7`, `4 7`, `(4, 7)` or `[4, 7]`."""
    words = [word for word in re.split(r"[\s,xX\u00d7]+", text.strip().strip("()[]")) if word]
    if not all(re.fullmatch(r"[0-9]{1,40}", word) for word in words):
        raise argparse.ArgumentTypeError(f"{text!r:.60} is not a list of sizes, such as 4,7 or 4x7")
    return tuple(map(int, words))


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="symtile",
        description="Derives symbolic tiles from an indexing map, HLO or an einsum equation.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"symtile {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("input", metavar="INPUT", help="a map, a file with a map or HLO, or -")
        sub.add_argument("--json", action="store_true", help="print JSON")
        sub.add_argument(
            "--out-shape", type=integers, metavar="SHAPE", help="a map's output, if past its bounds"
        )
        sub.add_argument("--fusion", metavar="NAME", help="one fusion or computation of a module")
        sub.add_argument("--output", type=int, metavar="N", help="one of a program's outputs")
        sub.add_argument(
            "--reductions",
            nargs="*",
            metavar="NAME",
            help="also cut the axes that a program's instructions reduce: all, or those named",
        )
        sub.add_argument(
            "--shapes",
            type=integers,
            nargs="+",
            metavar="SHAPE",
            help="INPUT is an einsum of these",
        )
        return sub

    derive = command("derive", "print maps, symbolic tiles and constraints")
    explain = command("explain", "give the verdict on tile sizes, with cause, witness and fix")
    verify = command("verify", "run a tiling on numpy, and compare with a reference")
    tiles = command("tiles", "rank valid tilings")
    report = command("report", "write one self-contained HTML page")

    for sub in (explain, verify, report):
        sub.add_argument(
            "--tile", type=integers, required=sub is explain, metavar="SIZES", help="such as 4,7"
        )
    for sub in (derive, explain, tiles, report):
        sub.add_argument(
            "--require",
            action="append",
            default=[],
            metavar="RULE",
            help="such as '8 divides t0', 't1 is a power of two' or 't0 <= 64'",
        )
    for sub in (explain, tiles, report):
        sub.add_argument(
            "--target", action="append", help="triton, pallas-tpu or tma; several combine"
        )
        sub.add_argument("--memory", metavar="BYTES", help="for live tiles, such as 64KiB")
    for sub in (explain, tiles):
        sub.add_argument("--pallas", action="store_true", help="also print the Pallas block specs")
    for sub in (verify, explain, tiles, report):
        sub.add_argument("--dtype", help="the elements of a map or an einsum, such as bf16")
    explain.add_argument("--svg", type=Path, metavar="FILE", help="also write the picture")
    verify.add_argument("--inputs", type=Path, metavar="NPZ", help="a program's arguments")
    verify.add_argument("--seed", type=int, default=0, help="for a program's random arguments")
    tiles.add_argument("--top", type=int, default=10, metavar="N", help="how many (default: 10)")
    report.add_argument(
        "-o", type=Path, required=True, dest="file", metavar="FILE", help="the page"
    )
    return parser
