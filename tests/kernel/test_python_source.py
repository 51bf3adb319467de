"""Long expressions in emitted source are broken into lines."""

import ast
import textwrap

import pytest

from symtile.kernel.writing.python import LINE_LENGTH, wrapped

MASK = f"mask[{'None, ' * 9}:]"


@pytest.mark.parametrize("indent", [0, 40, 64])
@pytest.mark.parametrize("expression", [MASK, f"load(p, mask=~{MASK} & {MASK})", f"{MASK}.to(t)"])
def test_an_index_of_many_axes_fits_and_means_the_same(expression, indent):
    lines = wrapped("y = ", expression, indent)
    assert max(map(len, lines)) <= LINE_LENGTH
    written = ast.parse(textwrap.dedent("\n".join(lines)))
    assert ast.dump(written) == ast.dump(ast.parse(f"y = {expression}"))
