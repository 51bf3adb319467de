"""einops patterns and CuTe layouts as a command's INPUT."""

import pytest


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["b (h w) -> w h b, h=4", "--shapes", "2x24"], "(w, h, b) -> (b, w + h * 6)"),
        (["b (h w) -> w h b h = 4", "--shapes", "2x24"], "(w, h, b) -> (b, w + h * 6)"),
        (["rows cols -> cols rows", "--shapes", "2x24"], "(cols, rows) -> (rows, cols)"),
        (["(4,8):(8,1)"], "(d0, d1) -> (d0 * 8 + d1)"),
        (["(_4, (_2,_4)) : (_8, (_1,_2))"], "(d0, d1) -> (d0 * 8 + d1)"),
        (["12:3"], "(d0) -> (d0 * 3)"),
        (["Sw<1,0,1> o 0 o 4:1"], "(d0 + d0 floordiv 2) mod 2"),
    ],
)
def test_a_notation_is_a_map(run, arguments, expected):
    status, text = run("derive", *arguments)
    assert status == 0 and expected in text


def test_an_einsum_with_spaces_stays_an_einsum(run_json):
    assert "program" in run_json("derive", "i j -> j", "--shapes", "2x24")[1]
    assert "program" in run_json("derive", "ij k -> kji", "--shapes", "2x3x4")[1]


def test_a_layout_in_a_file(run, tmp_path):
    (tmp_path / "layout").write_text("\ufeff(4,8):(8,1)\r\n", encoding="utf-8")
    assert run("verify", tmp_path / "layout", "--tile", "2,8")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["b (h w) -> w h b", "--shapes", "2x24"], "does not settle the length of h"),
        (["(4,8):(8,1"], "balanced parentheses"),
        (["(4,8)"], "expected ':' and a stride"),
    ],
)
def test_a_mistyped_notation_gets_its_cause(run, arguments, message):
    status, text = run("derive", *arguments)
    assert status == 2 and message in text
