"""The stored programs, before and after optimization, against JAX's stored outputs."""

import numpy as np
import pytest

from symtile import MismatchError, load_hlo
from symtile.analysis.boxes import Boxes, BoxEvaluator
from tests.program.checks import (
    CORPUS,
    CORPUS_FILES,
    assert_boxes_suffice,
    assert_matches,
    sizes_to_try,
    stored_arrays,
)


def test_the_corpus_is_whole():
    assert len(CORPUS_FILES) == 56


@pytest.mark.parametrize("file", CORPUS_FILES)
def test_outputs_match_whole_and_by_tile(file):
    args, expected = stored_arrays(file)
    # XLA may skip a last rounding to bfloat16.
    tolerance = 1e-2 if file.startswith("rmsnorm") else 1e-4
    assert_matches(load_hlo(CORPUS / file).entry, args, expected, tolerance)


@pytest.mark.parametrize("file", CORPUS_FILES)
def test_inputs_outside_the_boxes_do_not_matter(file):
    program, (args, _) = load_hlo(CORPUS / file), stored_arrays(file)
    *_, sizes = sizes_to_try(program.analyze(), seed=1)
    assert_boxes_suffice(program, 0, sizes, args)


@pytest.mark.parametrize("file", CORPUS_FILES)
def test_a_shrunken_box_fails_verification(file, monkeypatch):
    analysis, (args, _) = load_hlo(CORPUS / file).analyze(), stored_arrays(file)
    victims = {node.access for node in analysis.input_nodes[0]}
    honest = BoxEvaluator.boxes

    def shrunken(self, access, index):
        present, axes = honest(self, access, index)
        if access in victims:
            axes[-1] = axes[-1]._replace(size=np.minimum(axes[-1].size - 1, axes[-1].size // 2))
        return Boxes(present, axes)

    sizes = [4] * len(analysis.shape)
    analysis.verify(sizes, *args)
    named = analysis.reads(sizes, [0] * len(sizes), *args)
    monkeypatch.setattr(BoxEvaluator, "boxes", shrunken)
    assert analysis.reads(sizes, [0] * len(sizes), *args) != named
    with pytest.raises(MismatchError, match="is the first that differs"):
        analysis.verify(sizes, *args)


def test_only_one_program_has_no_valid_sizes():
    analyses = {file: load_hlo(CORPUS / file).analyze() for file in CORPUS_FILES}
    (file,) = (file for file, a in analyses.items() if not a.constraints.is_satisfiable)
    verdict = analyses[file].check((1, 1, 1, 1))
    assert (file, verdict.status, verdict.nearest) == ("conv_strided.opt.hlo", "invalid", [])
    assert verdict.instruction.opcode == "bitcast"
    assert "materialize %bitcast" in verdict.fix


@pytest.mark.parametrize("stage", ["hlo", "opt.hlo"])
@pytest.mark.parametrize(
    "name",
    [
        "channel_shuffle",
        "flip_reshape",
        "pack",
        "patchify",
        "pixel_shuffle",
        "strided_slice_reshape",
    ],
)
def test_data_movement_is_one_plan(name, stage):
    (x,), (expected,) = stored_arrays(name)
    np.testing.assert_array_equal(
        load_hlo(CORPUS / f"{name}.{stage}").analyze().plan()(x), expected
    )
