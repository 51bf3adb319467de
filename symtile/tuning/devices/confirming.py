"""Confirms rough estimates on the body of the kernel itself, for the few that users are given."""

import heapq
import math
from collections.abc import Iterable, Iterator

import numpy as np

from symtile.tuning.devices.family import KernelFamily
from symtile.tuning.devices.search import Candidate, DeviceSearch, EstimatedFamily

_CLOSE = 1.1
_PATIENCE = 3


def confirmed(search: DeviceSearch, candidate: Candidate) -> Candidate:
    """`candidate` with the figures of its own body. A time that was close enough stays as it is."""
    if not _is_rough(candidate):
        return candidate
    family = KernelFamily(search.templates.at(candidate.sizes), np.array([candidate.sizes]))
    exact = next(EstimatedFamily(family, search.model, candidate.among.options).candidates())
    bound = max(exact.among.figure(x, 0) for x in exact.among.estimates.limits.values())
    is_close = max(exact.seconds / _CLOSE, bound) < candidate.seconds < exact.seconds * _CLOSE
    return exact._replace(seconds=candidate.seconds) if is_close else exact


def in_confirmed_order(search: DeviceSearch, ranked: Iterable[Candidate]) -> Iterator[Candidate]:
    """Those of `ranked` that fit once they are confirmed, fastest first.

    Neighbours in the ranking tend to be wrong together. So after a few that turn out worse, each
    further one doubles the number of rough candidates that are then passed over. If nothing fits by
    the end, the one of those with the smallest tiles is the last to be tried.
    """
    passed_over: list[Candidate] = []
    waiting: list[tuple[float, int, Candidate]] = []
    setbacks, to_skip, last = 0, 0, 0.0
    for number, rough in enumerate(ranked):
        while waiting and waiting[0][0] <= rough.seconds:
            last, _, delayed = heapq.heappop(waiting)
            yield delayed
        if to_skip and _is_rough(rough):
            to_skip -= 1
            passed_over.append(rough)
            continue
        exact = confirmed(search, rough)
        if not exact.overflow and last <= exact.seconds <= rough.seconds:
            last = exact.seconds
            yield exact
            continue
        setbacks += 1
        to_skip = (1 << setbacks) >> (_PATIENCE + 1)
        if not exact.overflow and last <= exact.seconds:
            heapq.heappush(waiting, (exact.seconds, number, exact))
    yield from (delayed for _, _, delayed in sorted(waiting))
    if passed_over and not last and not waiting:
        smallest = confirmed(search, min(passed_over, key=lambda x: math.prod(x.sizes)))
        yield from [] if smallest.overflow else [smallest]


def _is_rough(candidate: Candidate) -> bool:
    return bool(candidate.among.figure(candidate.among.estimates.is_rough, candidate.member))
