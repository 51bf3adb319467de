"""The bytes that a kernel moves to and from a GPU's memory, past its L2 cache."""

import math

import numpy as np

from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.tuning.devices.family import Figures, KernelFamily, element_bytes
from symtile.tuning.devices.gpus import Gpu

_BURST_BYTES = 64
_L2_SHARE = 0.5  # a core is near one half of the cache, and the other half repeats it


def memory_traffic(gpu: Gpu, family: KernelFamily, running: Figures) -> tuple[Figures, Figures]:
    """The bytes that miss L2, and the contiguous runs that they come in.

    Every byte misses once. One that several programs load misses again for each set of them that
    is `running` together, in so far as all such bytes do not fit the cache.
    """
    template, cache = family.template, gpu.l2_bytes * _L2_SHARE
    loads = [x for x in template.accesses if isinstance(x, ir.Load)]
    lacked = {
        load: [
            x
            for x in family.body.grid
            if all(s.axis is not x for s in template.patterns[load].strides)
        ]
        for load in loads
    }
    readers = {load: math.prod(map(family.tiles, axes)) for load, axes in lacked.items()}
    sharing = math.prod(map(family.tiles, {x for axes in lacked.values() for x in axes}))
    reused = sum(family.distinct_bytes(load) * (readers[load] > 1) for load in loads)
    unread: dict[Value, float] = {x.array: x.array.type.size * element_bytes(x) for x in loads}
    moved = runs = 0
    for scope in family.scopes:
        for access in scope.statements:
            if not isinstance(access, ir.Load | ir.Store):
                continue
            size: Figures = family.distinct_bytes(access)
            if isinstance(access, ir.Load):
                new = min(size, unread[access.array])
                unread[access.array] -= new
                # An earlier pass of the same program read the rest.
                between = family.volume(access.lanes) * element_bytes(access) * scope.steps
                size = new + (size - new) * _missed(between * running, cache)
                together = np.maximum(np.sqrt(running), running * readers[access] / sharing)
                again = np.maximum(readers[access] / together - 1, 0)
                size = size * (1 + again * _missed(reused, cache))
            moved = moved + size
            # Neighbours in a row of the memory are more often read together, the longer a run is.
            run = family.runs(access).run_bytes
            runs = runs + size / run * np.minimum(_BURST_BYTES / run, 1)
    return moved, runs


def _missed(size: Figures, cache: float) -> Figures:
    """The share of `size` bytes that is no longer in the cache when it is read again."""
    return 1 - cache / np.maximum(size, cache)
