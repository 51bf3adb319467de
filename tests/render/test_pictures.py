from dataclasses import replace
from xml.etree import ElementTree

from symtile.render.cell_table import Mark
from tests.tiling.test_symbolic_tile import digits, spell, tile_of


def marked(panel, mark):
    return {
        (row, column)
        for row, cells in zip(panel.rows, panel.cells, strict=True)
        for column, cell in zip(panel.columns, cells, strict=True)
        if cell is mark
    }


def test_a_tile_that_breaks_the_pattern_is_marked_beside_the_first():
    output, operand = tile_of(spell(digits("d0", 6), d0=18)).check([4]).picture.panels
    assert marked(output, Mark.OFF_PATTERN) == {("", "6")}
    assert marked(operand, Mark.FIRST) == {("0", "0"), ("0", "1"), ("0", "2"), ("0", "3")}
    assert marked(operand, Mark.TILE) == {("0", "4"), ("0", "5"), ("1", "1")}
    assert marked(operand, Mark.OFF_PATTERN) == {("1", "0")}
    assert marked(operand, Mark.EXPECTED) == {("0", "6")}


def test_gaps_in_the_box_are_marked():
    _, operand = tile_of(spell("d0 * 6 + d1", d0=3, d1=6)).check([2, 4]).picture.panels
    assert marked(operand, Mark.UNREAD) == {("", "4"), ("", "5")}


def test_a_valid_tile_shows_what_its_mask_lets_it_read():
    tile = tile_of("(d0) -> (d0 - 2), domain: d0 in [2, 9]")
    _, operand = tile.picture([4], [0]).panels
    assert marked(operand, Mark.TILE) == {("", "0"), ("", "1")}


def test_large_shapes_are_cropped_around_the_witness():
    tile = tile_of(spell(f"{digits('d0', 1000)}, d1", d0=10**9, d1=10**6))
    picture = tile.check([384, 512]).picture
    lines = str(picture).splitlines()
    assert len(lines) < 60
    assert max(map(len, lines)) < 120
    assert len(marked(picture.panels[1], Mark.OFF_PATTERN)) == 1


def test_svg_is_well_formed_and_keeps_text_as_text():
    verdict = tile_of(spell(digits("d0", 6), d0=18)).check([4])
    assert verdict._repr_svg_() == verdict.picture.svg()
    svg = ElementTree.fromstring(replace(verdict.picture, caption="<script>&\x1b").svg())
    assert "<script>&\\x1b" in list(svg.itertext())
