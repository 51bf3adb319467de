"""The commands, on an equation with shapes."""

import pytest

MATMUL = ["ij,jk->ik", "--shapes", "4x5", "5x6"]


def test_derive_gives_tiles_over_the_summed_label(run):
    status, text = run("derive", *MATMUL)
    assert status == 0 and "t2 in [1, 5]" in text
    assert "(t0, t2)" in text and "(t2, t1)" in text


@pytest.mark.parametrize(("sizes", "box"), [("2,3,2", "sizes (2, 2)"), ("2x3", "sizes (2, 5)")])
def test_explain_takes_sizes_with_or_without_summed_labels(run, sizes, box):
    status, text = run("explain", *MATMUL, "--tile", sizes)
    assert status == 0 and box in text


def test_a_diagonal_is_no_box(run_json):
    status, data = run_json("explain", "iij->ij", "--shapes", "4x4x5", "--tile", "2,5")
    assert status == 1 and [1, 5] in data["nearest"]


@pytest.mark.parametrize(
    "arguments",
    [
        "ij,jk->ik --shapes 4x5 5x6 --tile 3,4,2",
        "...ij,jk --shapes 3x4x5 1x6 --tile 2,2,4,2 --dtype int8",
        "i,->ii --shapes 5 () --tile 2,3 --dtype complex64",
        "ij,jk,kl --shapes 3x4 4x5 5x2 --tile 2,1,3,2 --dtype bfloat16",
        "i,i --shapes 5 5 --tile 2 --dtype bool",
        "ij,jk --shapes 4x0 0x3",
    ],
)
def test_verify(run_json, arguments):
    status, data = run_json("verify", *arguments.split())
    assert status == 0 and data["verified"]


def test_tiles_cut_the_summed_label_to_fit(run_json):
    shapes = ["--shapes", "512x8192", "8192x512"]
    status, data = run_json("tiles", "ij,jk->ik", *shapes, "--target=triton", "--memory=64KiB")
    i, k, j = data["tilings"][0]["sizes"]
    assert status == 0 and j < 8192 and 4 * (i * j + j * k + i * k) <= 65536


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ij,jk --shapes 4x5 4x6", "label 'j' has size 5 in operand 0"),
        ("ij,jk --shapes 4x5", "2 operands"),
        ("i> --shapes 4x5", "not a label"),
        ("ij,jk->ik", "--shapes"),
    ],
)
def test_bad_input(run, arguments, message):
    status, text = run("derive", *arguments.split())
    assert status == 2 and message in text
