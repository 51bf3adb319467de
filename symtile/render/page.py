"""The frame of a report, and the small parts that all its sections use."""

from collections.abc import Callable, Mapping
from importlib import resources

from symtile.errors import LimitError, UndecidedError, UnsupportedError
from symtile.render.markup import Markup, tag

REFUSALS = (UndecidedError, UnsupportedError, LimitError)
"""What a part of a report may end in. The report then shows the error in its place."""

Sections = Mapping[str, tuple[str, Callable[[], Markup | None]]]
"""For each anchor, a heading and what builds the content, if there is any."""

# Whatever gets into the page, it can run no script and fetch nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def whole_page(title: str, content: Markup) -> str:
    head = [
        Markup('<meta charset="utf-8">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        tag("title", f"{title} - symtile"),
    ]
    return f"<!DOCTYPE html>\n{tag('html', tag('head', head), tag('body', content), lang='en')}\n"


def sectioned(header: Markup, sections: Sections, *, links: bool) -> Markup:
    """The header and the sections that have content, with their style, and a menu if `links`."""
    parts, anchors = [], []
    for name, (heading, build) in sections.items():
        try:
            content = build()
        except REFUSALS as error:
            content = tag("pre", error)
        if content:
            parts.append(tag("section", tag("h2", heading), content, id=name if links else None))
            anchors.append(tag("a", heading, href=f"#{name}"))
    style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    menu = tag("nav", anchors) if links else None
    return tag("div", tag("style", Markup(style)), header, menu, parts, class_="symtile")


def cards(figures: Mapping[str, str]) -> Markup:
    """A row of figures, each over its caption."""
    boxes = [tag("div", tag("b", figure), caption) for caption, figure in figures.items()]
    return tag("div", boxes, class_="figures")


def folded_source(heading: str, write: Callable[[], str]) -> Markup:
    """Source that opens on a click, or else why there is none."""
    try:
        content = tag("pre", write(), class_="code")
    except REFUSALS as error:
        heading, content = f"{heading}: none", tag("pre", error)
    return tag("details", tag("summary", heading), content, class_="source")


def note(text: str) -> Markup:
    return tag("p", text, class_="note")


def left_out(count: int, things: str) -> Markup | None:
    return note(f"{count:,} more {things} are not shown.") if count > 0 else None
