"""The small pieces of text that messages and commands share."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence

# Control characters but the newline, the marks that reorder text, and lone surrogates.
_CONTROLS = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def point_text(point: Iterable[object]) -> str:
    """A point or a shape, with no comma after a lone entry.

    >>> point_text([4]), point_text((4, 7))
    ('(4)', '(4, 7)')
    """
    return f"({', '.join(map(str, point))})"


def counted(count: int, noun: str, plural: str = "") -> str:
    """A number with its noun.

    >>> counted(1, "tile"), counted(1200, "tile"), counted(2, "axis", "axes")
    ('1 tile', '1,200 tiles', '2 axes')
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def bytes_text(count: int) -> str:
    """`count` bytes, for people.

    >>> bytes_text(96), bytes_text(65536), bytes_text(5_000_000)
    ('96 B', '64 KiB', '4.77 MiB')
    """
    units = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
    power = min(max(count.bit_length() - 1, 0) // 10, len(units) - 1)
    amount = count / 1024**power
    return f"{amount:.3g} {units[power]}" if amount < 100 else f"{amount:.0f} {units[power]}"


def seconds_text(seconds: float) -> str:
    """A time, for people.

    >>> seconds_text(4.25e-6), seconds_text(0.0123), seconds_text(1500)
    ('4.25 us', '12.3 ms', '1,500 s')
    """
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    amount = seconds * scale
    return f"{amount:.3g} {unit}" if amount < 100 else f"{amount:,.0f} {unit}"


def labelled(rows: Mapping[str, object], width: int = 12, indent: int = 0) -> list[str]:
    """A line for each value that is not empty, after its label. Labels take `width` characters.

    >>> labelled({"cause": "no room", "witness": "", "fix": "use 4"}, width=6, indent=2)
    ['  cause: no room', '  fix:   use 4']
    """
    return [f"{'':{indent}}{f'{label}:':{width}} {value}" for label, value in rows.items() if value]


def columns(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """The rows as lines of aligned columns. The columns numbered in `right` align to the right.

    >>> columns([["sizes", "peak"], ["(4, 7)", "8 B"]], right=[1])
    ['sizes   peak', '(4, 7)   8 B']
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [
            cell.rjust(width) if number in right else cell.ljust(width)
            for number, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        lines.append("  ".join(cells).rstrip())
    return lines


def escape_controls(text: str) -> str:
    r"""`text` with an escape for each character that a terminal would act on, and not show.

    >>> print(escape_controls("name\x1b[2J"))
    name\x1b[2J
    """
    if text.isprintable():
        return text
    return re.sub(_CONTROLS, lambda match: match[0].encode("unicode_escape").decode(), text)
