"""`derive`, `explain` and `verify`, for HLO and for einsum equations."""

import sys
import time
from argparse import Namespace
from contextlib import suppress
from typing import Any

from symtile.affine import IndexingMap
from symtile.arguments import Shape
from symtile.cli.arrays import read_arrays
from symtile.cli.inputs import Input, element_dtype
from symtile.cli.outcome import Exit, Outcome
from symtile.cli.program_views import instruction_data, show_analysis, show_fusions, show_reads
from symtile.cli.views import show_verdict, with_requirements
from symtile.errors import ArgumentError, LimitError, UnsupportedError
from symtile.frontends.hlo import read_hlo
from symtile.program import Analysis, Module, Program, from_map
from symtile.tiling import judge

_OUTPUTS_SHOWN = 8
_DEFAULT_SIZE = 8
_SECONDS_BETWEEN_REPORTS = 1.0


def load_program(source: Input, options: Namespace) -> Program:
    """The program that INPUT and `--fusion` name."""
    dtype = getattr(options, "dtype", None)
    if source.kind == "hlo":
        if dtype or options.out_shape:
            raise ArgumentError("--dtype and --out-shape are not for HLO, which states its types")
        module = read_hlo(source.text)
        return module[options.fusion] if options.fusion else module
    if options.fusion:
        raise ArgumentError("--fusion is for HLO, and not for a map or an equation")
    if source.kind == "einsum":
        from symtile.ops.einsum import einsum_program

        return einsum_program(source.text, options.shapes, element_dtype(options))
    return from_map(IndexingMap.parse(source.text), None, options.out_shape, element_dtype(options))


def load_analysis(source: Input, options: Namespace) -> Analysis:
    """The analysis of the output that `--output` names, or of the first."""
    return _analyze(load_program(source, options), options.output or 0, source, options)


def _analyze(program: Program, output: int, source: Input, options: Namespace) -> Analysis:
    """Reductions are cut when `--reductions` says so, or when `--tile` has sizes to spare."""
    if options.reductions is not None:
        return program.analyze(output, reductions=options.reductions or True)
    tile = getattr(options, "tile", None)
    if tile is None:
        return program.analyze(output, reductions=source.kind == "einsum")
    analysis = program.analyze(output)
    if len(tile) > len(analysis.shape):
        analysis = program.analyze(output, reductions=True)
    if len(tile) != len(analysis.extents):
        longer = f", or of {analysis.extents} to cut reductions too" * bool(analysis.reductions)
        raise ArgumentError(
            f"--tile has {len(tile)} size{'s' * (len(tile) != 1)}, "
            f"but the output is {analysis.output.type}",
            fix=f"give one for each axis of {analysis.shape}{longer}",
        )
    return analysis


def derive(source: Input, options: Namespace) -> Outcome:
    program = load_program(source, options)
    is_whole = options.output is None
    fusions = show_fusions(program.fusions if isinstance(program, Module) and is_whole else {})
    texts, outputs = [fusions.text], list[dict[str, Any]]()
    numbers = range(len(program.outputs)) if is_whole else [options.output]
    for number in numbers[:_OUTPUTS_SHOWN]:
        try:
            analysis = _analyze(program, number, source, options)
        except LimitError as error:
            if not fusions.text:
                raise
            shown = Outcome(f"not analysed: {error}", {"status": "too large"})
        else:
            shown = show_analysis(analysis, with_requirements(analysis.constraints, options))
        texts.append(f"output {number} of {program.name}: {shown.text}")
        outputs.append({"output": number} | shown.data)
    if len(numbers) > _OUTPUTS_SHOWN:
        texts.append(f"{len(numbers) - _OUTPUTS_SHOWN} more outputs: pick one with --output")
    data = {"program": program.name, **fusions.data, "outputs": outputs}
    return Outcome("\n\n".join(filter(None, texts)), data)


def explain(source: Input, options: Namespace) -> Outcome:
    analysis = load_analysis(source, options)
    verdict = judge(with_requirements(analysis.constraints, options), options.tile)
    shown = show_verdict(verdict, options, analysis=analysis)
    culprit = analysis.check(options.tile).instruction
    data = shown.data | {"instruction": culprit and instruction_data(culprit)}
    if not verdict:
        return Outcome(shown.text, data, shown.status)
    reads = show_reads(analysis, options.tile)
    return Outcome(f"{shown.text}\n{reads.text}", data | reads.data)


def verify(source: Input, options: Namespace) -> Outcome:
    analysis = load_analysis(source, options)
    sizes = _some_sizes(analysis) if options.tile is None else options.tile
    verdict = analysis.check(sizes)
    args = read_arrays(options.inputs, analysis.inputs) if options.inputs else ()
    with _ProgressLine() as progress:
        report = analysis.verify(sizes, *args, seed=options.seed, progress=progress)
    data = {"verified": True, **report._asdict()}
    if not verdict:
        shown = show_verdict(verdict, options)
        text = f"{shown.text}\n\nwith covering boxes instead, {report}"
        return Outcome(text, shown.data | data, shown.status)
    lines = [verdict.summary, str(report)]
    with suppress(UnsupportedError, LimitError):
        plan = analysis.plan(sizes[: len(analysis.shape)])
        lines += ["", f"it only moves data, so it is one plan:\n{plan}", str(plan.verify())]
        data["plan"] = str(plan)
    return Outcome("\n".join(lines), {"status": "valid", "sizes": sizes, **data}, Exit.DONE)


def _some_sizes(analysis: Analysis) -> Shape:
    """Small sizes, which are valid if any are."""
    sizes = tuple(max(1, min((extent + 1) // 2, _DEFAULT_SIZE)) for extent in analysis.extents)
    return next(iter(analysis.check(sizes).nearest), sizes)


class _ProgressLine:
    """Tells stderr how far a long run is: on one line of a terminal, or else line by line."""

    def __enter__(self) -> "_ProgressLine":
        self._latest = time.monotonic()
        self._is_open = False
        return self

    def __call__(self, done: int, total: int) -> None:
        if sys.stderr and time.monotonic() - self._latest >= _SECONDS_BETWEEN_REPORTS:
            self._latest, self._is_open = time.monotonic(), sys.stderr.isatty()
            line = f"{done:,} of {total:,} tiles ({done / total:.0%})"
            with suppress(OSError):  # the result may still have somewhere to go
                print(line, end="\r" if self._is_open else "\n", file=sys.stderr, flush=True)

    def __exit__(self, *error: object) -> None:
        if self._is_open:
            print(file=sys.stderr)
