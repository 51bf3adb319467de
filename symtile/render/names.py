"""Shortens long names, so that they fit a box or a column and still differ."""

from collections import defaultdict
from collections.abc import Iterable


def short_names(names: Iterable[str], limit: int) -> dict[str, str]:
    """A different text of at most `limit` characters for each name.

    A long name keeps its two ends. If another has the same ends, it keeps the part where they
    first differ, and if that does not tell them apart either, it gets a number.

    >>> names = ["model.layers.3.attention.weight", "model.layers.17.attention.weight", "x"]
    >>> list(short_names(names, 16).values())
    ['mod…rs.3.atten…t', 'mod…rs.17.atte…t', 'x']
    """
    tail = limit // 3
    shown = {
        name: name if len(name) <= limit else f"{name[: limit - tail - 1]}…{name[-tail:]}"
        for name in names
    }
    for alike in _collisions(shown):
        differing = (
            n for n, letters in enumerate(zip(*alike, strict=False)) if len({*letters}) > 1
        )
        difference = next(differing, min(map(len, alike)))
        shown |= {name: _around(name, difference, limit) for name in alike if len(name) > limit}
    taken = set(shown.values())
    for alike in _collisions(shown):
        number = 1
        for name in sorted(alike, key=len)[1:]:
            stem = text = shown[name]
            while text in taken:
                number += 1
                text = f"{stem[: limit - len(str(number)) - 1]}~{number}"
            shown[name] = text
            taken.add(text)
    return shown


def _collisions(shown: dict[str, str]) -> list[list[str]]:
    """The groups of names that are shown alike."""
    groups = defaultdict(list)
    for name, text in shown.items():
        groups[text].append(name)
    return [group for group in groups.values() if len(group) > 1]


def _around(name: str, position: int, limit: int) -> str:
    """The start of `name`, and as much as fits of what lies around `position`."""
    head = limit // 5
    room = limit - head - 1
    start = max(position - head, head)
    if len(name) - start <= room:
        return f"{name[:head]}…{name[-room:]}"
    return f"{name[:head]}…{name[start : start + room - 2]}…{name[-1]}"
