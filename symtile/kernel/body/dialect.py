"""How the languages that kernels are written in differ, as far as a body is concerned."""

from collections.abc import Callable
from typing import NamedTuple


class Dialect(NamedTuple):
    """What a kernel's language asks of its body.

    `padded` gives the size at which a lane is held. With `keeps_precision`, a result that only
    feeds more arithmetic stays in float32 and is not rounded to a narrower float, as XLA allows.
    With `splits_every_lane`, a lane is split wherever it is reshaped, and not only for a dot.
    A loop that has no sizes takes steps of `dot_step` for a dot, and of `shortest_step` or more.
    A window of up to `most_taps` goes one tap at a time.
    """

    padded: Callable[[int], int] = int
    keeps_precision: bool = False
    splits_every_lane: bool = False
    shortest_step: int = 32
    dot_step: int = 64
    most_taps: float = 64
