"""HTML and SVG elements. Any text that is not `Markup` is escaped, so names stay text."""

from collections.abc import Iterable
from html import escape

from symtile.text import escape_controls


class Markup(str):
    """Text that is already HTML."""


def joined(*children: object) -> Markup:
    """Text, markup and lists of them, end to end. None stands for nothing."""
    return Markup("".join(map(_as_markup, children)))


def _as_markup(child: object) -> str:
    if isinstance(child, Markup):
        return child
    if isinstance(child, list):
        return joined(*child)
    return "" if child is None else escape(escape_controls(str(child)))


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """An element. An attribute that is None is left out.

    In an attribute's name, `_` stands for `-`. One at the end, as in `class_`, is dropped.

    >>> tag("b", "a<b", class_="x", font_size=0.1 + 0.2)
    '<b class="x" font-size="0.3">a&lt;b</b>'
    """
    opening = name
    for key, value in attributes.items():
        if value is not None:
            text = f"{value:g}" if isinstance(value, float) else _as_markup(value)
            opening += f' {key.rstrip("_").replace("_", "-")}="{text}"'
    return Markup(f"<{opening}>{joined(*children)}</{name}>")


def svg(width: float, height: float, label: str, *children: object) -> Markup:
    """A drawing that shrinks to its container, as far as its text stays legible."""
    w, h = round(width), round(height)
    size = {"width": w, "height": h, "viewBox": f"0 0 {w} {h}"}
    style = f"max-width: 100%; min-width: {w * 2 // 3}px; height: auto"
    return tag("svg", *children, role="img", aria_label=label, style=style, **size)


def table(headings: Iterable[str], rows: Iterable[Markup], class_: str) -> Markup:
    head = tag("thead", tag("tr", [tag("th", heading) for heading in headings]))
    return tag("div", tag("table", head, tag("tbody", list(rows)), class_=class_), class_="scroll")
