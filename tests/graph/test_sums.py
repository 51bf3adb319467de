"""Sums of float64 are right to the last place, whatever their order."""

from fractions import Fraction

import numpy as np
import pytest

from symtile import load_hlo

DOT = """x = f64[3,500] parameter(0) w = f64[500] parameter(1)
         y = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}"""


@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e300])
def test_a_dot_is_rounded_once(scale):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((3, 500)) * scale, rng.standard_normal(500)
    exact = [
        float(sum(Fraction(a) * Fraction(b) for a, b in zip(row, w, strict=True))) for row in x
    ]
    program = load_hlo(DOT)
    assert program.run(x, w)[0].tolist() == exact
    assert program.analyze().run([2], x, w).tolist() == exact


def test_infinities_and_small_rows_survive():
    x = np.ones((3, 500))
    x[0, 7], x[1], x[2] = np.inf, 1e-200, 1.7e308 / 1000
    (y,) = load_hlo(DOT).run(x, np.ones(500))
    np.testing.assert_allclose(y, [np.inf, 5e-198, 0.85e308], rtol=1e-13)
