"""Times the ten best tilings of HLO programs on a GPU, for the first pick's share of the best.

Each fusion of a file is one program, and a file with no fusion is one itself. Before a tiling is
timed, its results must agree with those of the first. This script has never run on a GPU.
"""

import argparse
import functools
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import symtile
from benchmarks.gpu import gpu_time
from benchmarks.gpu_compiler import imported, meta_tensors
from symtile.kernel.kernel import Kernel
from symtile.tuning.devices.ranking import DeviceTiling


def programs_of(path: Path) -> Iterator[tuple[str, symtile.Analysis]]:
    program = symtile.load_hlo(path.read_text(encoding="utf-8"))
    for name, part in (program.fusions or {"": program}).items():
        yield f"{path.stem} {name}".strip(), part.analyze(reductions=True)


def random_arguments(kernel: Kernel, device: str) -> list[torch.Tensor]:
    """Floats are from 0 to 1, where most functions are finite. Integers are from 0 to 7."""
    generator = torch.Generator(device).manual_seed(0)
    tensors = []
    for x in meta_tensors(kernel):
        values = torch.rand(x.shape, generator=generator, device=device)
        tensors.append((values if x.is_floating_point() else (values * 8).floor()).to(x.dtype))
    return tensors


def times_of(
    tilings: list[DeviceTiling], folder: Path, device: str, timer: Callable[[Callable], float]
) -> list[float]:
    """The seconds of each tiling."""
    args, times, expected = random_arguments(tilings[0].kernel(), device), [], None
    for tiling in tilings:
        call = functools.partial(imported(tiling.kernel().source("triton"), folder).run, *args)
        results = [x.float() for x in call()]
        expected = expected or results
        for actual, wanted in zip(results, expected, strict=True):
            floor = 0.02 * wanted.nan_to_num(0, 0, 0).square().mean().sqrt().item()
            torch.testing.assert_close(actual, wanted, rtol=0.02, atol=floor, equal_nan=True)
        times.append(timer(call))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="HLO files, or folders of them")
    parser.add_argument("--device", default="h100", help="symtile's name for this GPU")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    files = [x for y in options.paths for x in (sorted(y.glob("*.hlo")) if y.is_dir() else [y])]
    print(f"{torch.cuda.get_device_name()}, estimated as the {options.device}")
    shares = []
    with tempfile.TemporaryDirectory() as folder:
        for name, analysis in (x for path in files for x in programs_of(path)):
            if not (tilings := analysis.tilings(options.device).best(10)):
                print(f"{name:50} has no tiling")
                continue
            times = times_of(tilings, Path(folder), "cuda", gpu_time)
            shares.append(min(times) / times[0])
            timed, estimated = times[0] * 1e6, tilings[0].seconds * 1e6
            print(
                f"{name:50} first {timed:9.1f} us, estimated {estimated:9.1f};"
                f" {shares[-1]:.3f} of the best, which is number {times.index(min(times)) + 1}"
            )
    if shares:
        print(f"Geometric mean of {len(shares)}: {statistics.geometric_mean(shares):.3f}")


if __name__ == "__main__":
    main()
