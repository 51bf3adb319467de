"""The model of a GPU's memory against Triton's compiler, on seeded programs. It needs no GPU.

Each program is compiled at configs that are drawn with no regard to the model, and at its first
choice. The model was made and fitted on seeds up to 30, and on the kernels of
`benchmarks.partitions`, so any later seed is held out.
"""

import argparse
import contextlib
import hashlib
import json
import os
import random
import statistics
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import triton

from benchmarks.gpu_compiler import compiled, imported, meta_tensors, register_use
from benchmarks.gpu_samples import sample_config, sample_program
from symtile.tuning.devices import gpu_registers
from symtile.tuning.devices.family import KernelFamily
from symtile.tuning.devices.gpu_placement import Placement
from symtile.tuning.devices.ranking import DeviceTiling

TOLERANCE = 16 * 1024
"""For the shared memory of a kernel with no `tl.dot`."""
BOUNDS = {"tile": (1, 1), "epilogue": (0, 0.33)}
"""With more for an epilogue, the usual 128x128 tile with a gelu is refused, which mostly fits."""


class Measured(NamedTuple):
    """What the compiler made. With no `shared_bytes`, it refused the kernel."""

    has_dot: bool
    shared_bytes: int | None = None
    tensor_columns: int = 0
    registers: int = 0
    spilled_bytes: int = 0


class Trial(NamedTuple):
    name: str
    tiling: DeviceTiling
    is_first_choice: bool
    measured: Measured

    @property
    def is_within_memory(self) -> bool:
        shared, limit = self.measured.shared_bytes, self.tiling.device.shared_bytes
        return shared is not None and shared <= limit and self.measured.tensor_columns <= 512

    @property
    def fits(self) -> bool:
        return self.is_within_memory and not self.measured.spilled_bytes

    @property
    def spills_by_choice(self) -> bool:
        """The assembler spills a few words with registers to spare, to fit one more program."""
        _, _, _, registers, spilled = self.measured
        return 0 < spilled <= 64 and registers < self.tiling.memory[1].capacity - 8

    def __str__(self) -> str:
        tiling, (_, shared, _, registers, spilled) = self.tiling, self.measured
        return (
            f"{self.name} {tiling.tuned_sizes}, {tiling.num_warps} warps,"
            f" {tiling.num_stages} stages: shared {tiling.shared_bytes} for {shared},"
            f" registers {tiling.registers} for {registers}, {spilled} bytes spilled"
        )


def measure(tiling: DeviceTiling, folder: Path) -> Measured:
    """Compiles a kernel, unless `folder` has its figures."""
    source, target = tiling.kernel().source("triton"), tiling.device.architecture
    key = hashlib.sha256(f"{triton.__version__} {target} {source}".encode()).hexdigest()
    path = folder / f"{key}.json"
    if not path.exists():
        module, measured = imported(source, folder), Measured("tl.dot(" in source)
        try:
            with contextlib.redirect_stdout(None):  # Triton prints all the PTX that it fails on
                built = compiled(lambda: module.run(*meta_tensors(tiling.kernel())), target)
            columns = getattr(built.metadata, "tmem_size", None) or 0
            measured = Measured(
                measured.has_dot, built.metadata.shared, columns, *register_use(built)
            )
        except (triton.TritonError, RuntimeError):
            pass
        path.write_text(json.dumps(measured))
    return Measured(*json.loads(path.read_text()))


def trials(
    seed: int, numbers: Iterable[int], devices: list[str], configs: int, folder: Path
) -> Iterator[Trial]:
    for number in numbers:
        kind, analysis = sample_program(seed, number)
        for device in devices:
            tilings, draw = analysis.tilings(device), random.Random(f"{seed} {number} {device}")
            name = f"{number} {kind} {analysis.extents} on {device} at"
            for _ in range(configs):
                sizes, warps, stages = sample_config(tilings, draw)
                tiling = tilings.at(sizes, num_warps=warps, num_stages=stages)
                yield Trial(name, tiling, False, measure(tiling, folder))
            yield from (Trial(name, x, True, measure(x, folder)) for x in tilings.best(1))


def report(found: list[Trial]) -> Iterator[str]:
    """A line for each claim, with the number of kernels that miss it, and then those kernels."""
    built = [x for x in found if x.measured.shared_bytes is not None]
    error = {id(x): abs(x.tiling.shared_bytes - x.measured.shared_bytes) for x in built}
    dots, others = ([x for x in built if x.measured.has_dot == has] for has in (True, False))
    accepted = [x for x in found if x.tiling.fits and not x.is_first_choice]
    claims = {
        "Shared memory is not exact, with a dot": (dots, lambda x: error[id(x)]),
        "  or is over 1 KiB off": (dots, lambda x: error[id(x)] > 1024),
        "Shared memory is over 16 KiB off, with none": (others, lambda x: error[id(x)] > TOLERANCE),
        "Said to fit, but is too large or does not compile": (
            accepted,
            lambda x: not x.is_within_memory,
        ),
        "Said to fit, but spills": (accepted, lambda x: x.measured.spilled_bytes),
        "  a few words, with registers to spare": (accepted, lambda x: x.spills_by_choice),
        "A first choice that does not fit": (
            [x for x in found if x.is_first_choice],
            lambda x: not x.fits,
        ),
        "Refused, but fits": (
            [x for x in found if x.fits and not x.is_first_choice],
            lambda x: not x.tiling.fits,
        ),
    }
    for claim, (among, misses) in claims.items():
        missed = list(filter(misses, among))
        yield f"{claim}: {len(missed)} of {len(among)}"
        yield from (f"    {x}" for x in missed if not claim.startswith(" "))
    ratios = [x.tiling.registers / x.measured.registers for x in found if x.fits]
    low, middle, high = statistics.quantiles(ratios, n=4)
    yield f"Registers over actual: median {middle:.2f}, quartiles {low:.2f} and {high:.2f}"


def counts_by_moment(tiling: DeviceTiling) -> np.ndarray:
    """A row for each moment of a kernel, with what it holds of each kind in `WEIGHTS`."""
    templates, sizes = tiling.tilings.templates, np.array([tiling.tuned_sizes])
    template = templates.at(tuple(templates.template_sizes(sizes)[0].tolist()))
    warps, stages = np.array([[[tiling.num_warps]]]), np.array([[tiling.num_stages]])
    placement = Placement(tiling.device, KernelFamily(template, sizes), warps, stages)
    table = np.zeros((2 * placement.timeline.length + 2, len(gpu_registers.WEIGHTS)))
    for x in gpu_registers.register_counts(placement):
        column = list(gpu_registers.WEIGHTS).index(x.kind)
        table[x.first : x.last + 1, column] += np.ravel(x.amount)[0]
    return np.unique(table, axis=0)


def fitted_weights(found: list[Trial]) -> dict[str, float]:
    """Weights that are near the registers of kernels that fit, and past the limit for the rest."""
    from scipy.optimize import minimize

    found = [x for x in found if x.is_within_memory and not x.spills_by_choice]
    tables = [counts_by_moment(x.tiling) for x in found]
    counts, starts = np.concatenate(tables), np.cumsum([0, *map(len, tables[:-1])])
    limits = np.array([x.tiling.memory[1].capacity for x in found])
    actual = np.array([x.measured.registers for x in found])
    fits = np.array([x.fits for x in found])
    spilled = np.array([x.measured.spilled_bytes for x in found])
    # A few spilled words matter less than many, and any matter more in a first choice.
    harm = np.where(fits, 1, np.clip(np.log2(spilled / 16 + 1) / 2, 0.3, 3))
    harm *= [1.5 if x.is_first_choice else 1 for x in found]
    start = np.array(list(gpu_registers.WEIGHTS.values()))

    def loss(weights: np.ndarray) -> float:
        estimates = np.maximum.reduceat(counts @ weights, starts)
        past = np.log(estimates * gpu_registers.HEADROOM / limits) / 0.05
        error = np.log(np.minimum(estimates, limits) / actual)
        refusal = (1 + np.tanh(past / 2)) / 2 + 0.05 * np.logaddexp(0, past)
        miss = 6 * np.log1p(np.logaddexp(0, 0.5 - past) / 4)
        each = np.where(fits, refusal + np.hypot(error, 0.1), miss)
        return each @ harm + (((weights - start) / np.maximum(start, 1)) ** 2).sum()

    bounds = [BOUNDS.get(kind, (0, None)) for kind in gpu_registers.WEIGHTS]
    best = minimize(loss, start, bounds=bounds).x
    return dict(zip(gpu_registers.WEIGHTS, best.round(2).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=31)
    parser.add_argument("--programs", type=int, default=102)
    parser.add_argument("--configs", type=int, default=2, help="for each program and device")
    parser.add_argument("--devices", nargs="+", default=["a100", "h100"])
    parser.add_argument("--cache", type=Path, help="a folder that keeps the compiler's figures")
    parser.add_argument("--fit", action="store_true", help="also fit the weights of registers")
    options = parser.parse_args()
    os.environ.setdefault("TRITON_DISABLE_LINE_INFO", "1")  # which only makes compiling slower
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.cache or Path(scratch)
        folder.mkdir(exist_ok=True)
        numbers = range(options.programs)
        found = list(trials(options.seed, numbers, options.devices, options.configs, folder))
    print(f"{len(found)} kernels of {options.programs} programs, with Triton {triton.__version__}")
    print(*report(found), sep="\n")
    if options.fit:
        print(fitted_weights(found))


if __name__ == "__main__":
    main()
