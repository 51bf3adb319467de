"""The registers that the assembler gives to each thing that a thread holds."""

from typing import NamedTuple


class RegisterWeight(NamedTuple):
    """A kernel spills without the `needed` registers, and takes the `used` ones if it can."""

    what: str
    needed: float
    used: float


WEIGHTS = {
    "acc": RegisterWeight("the result of a dot", 1.33, 1.19),
    "base": RegisterWeight("indices and temporaries", 20.08, 14.73),
    "base dot": RegisterWeight("indices and temporaries", 8.0, 10.26),
    "bytes": RegisterWeight("an operand of a dot", 2.02, 0.0),
    "chained slice": RegisterWeight("an operand of a dot", 0.49, 0.78),
    "chained whole": RegisterWeight("an operand of a dot", 0.38, 0.55),
    "copy rows": RegisterWeight("pointers", 0.0, 1.07),
    "copy vectors": RegisterWeight("pointers", 0.5, 0.5),
    "dot masked rows": RegisterWeight("masks", 0.0, 0.0),
    "dot masked vectors": RegisterWeight("masks", 0.5, 0.5),
    "dot rows": RegisterWeight("pointers", 0.29, 1.15),
    "dot tile": RegisterWeight("a tile", 0.88, 0.87),
    "fma depth0": RegisterWeight("an operand of a dot", 2.26, 0.61),
    "fma depth1": RegisterWeight("an operand of a dot", 1.36, 0.72),
    "fma0": RegisterWeight("an operand of a dot", 0.75, 1.11),
    "fma1": RegisterWeight("an operand of a dot", 0.6, 1.01),
    "group chained": RegisterWeight("an operand of a dot", 0.5, 0.5),
    "group made": RegisterWeight("an operand of a dot", 0.5, 0.89),
    "kept": RegisterWeight("an operand of a dot", 0.92, 0.8),
    "load masked rows": RegisterWeight("masks", 0.03, 0.0),
    "load masked vectors": RegisterWeight("masks", 0.12, 0.16),
    "load rows": RegisterWeight("pointers", 0.0, 0.0),
    "load vectors": RegisterWeight("pointers", 0.12, 0.38),
    "loaded": RegisterWeight("a loaded tile", 0.85, 0.67),
    "loop masked rows": RegisterWeight("masks", 1.31, 0.41),
    "loop masked vectors": RegisterWeight("masks", 0.48, 0.21),
    "loop rows": RegisterWeight("pointers", 0.99, 1.06),
    "loop vectors": RegisterWeight("pointers", 0.48, 0.21),
    "made slice": RegisterWeight("an operand of a dot", 0.87, 0.87),
    "made whole": RegisterWeight("an operand of a dot", 0.92, 0.29),
    "partials": RegisterWeight("partial results", 0.06, 0.77),
    "plain slice": RegisterWeight("an operand of a dot", 0.52, 1.04),
    "plain whole": RegisterWeight("an operand of a dot", 0.26, 0.11),
    "products": RegisterWeight("products", 0.86, 0.36),
    "staged": RegisterWeight("an operand of a dot", 0.47, 0.47),
    "store masked rows": RegisterWeight("masks", 0.73, 0.45),
    "store masked vectors": RegisterWeight("masks", 0.86, 0.5),
    "store rows": RegisterWeight("pointers", 1.04, 0.38),
    "store vectors": RegisterWeight("pointers", 0.86, 0.5),
    "tile": RegisterWeight("a tile", 1.5, 1.11),
    "widened": RegisterWeight("a tile", 1.12, 1.01),
    "group": RegisterWeight("an operand of a dot", 1, 0.9),
    "dot vectors": RegisterWeight("pointers", 0.3, 0.3),
    "copy masked rows": RegisterWeight("masks", 0.3, 0.3),
    "copy masked vectors": RegisterWeight("masks", 0.3, 0.3),
}
