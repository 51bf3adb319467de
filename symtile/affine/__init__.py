"""Index arithmetic: expressions, indexing maps, their simplifier and their text form."""

from symtile.affine.domain import NEVER, Bound, peel
from symtile.affine.expr import (
    Atom,
    Division,
    Expr,
    ExprLike,
    FloorDiv,
    Interval,
    Kind,
    Mod,
    Product,
    Var,
    as_expr,
    ceildiv,
    from_terms,
    substitution,
    weighted_sum,
)
from symtile.affine.grid import (
    connected,
    count_points,
    evaluate_box,
    mask_of_box,
    safe_dtype,
    sparse_grid,
    variables_of,
)
from symtile.affine.indexing_map import IndexingMap, as_map, dims_of
from symtile.affine.normal import normal_form
from symtile.affine.periods import drift
from symtile.affine.piecewise import Max, Min, Select, maximum, minimum, select
from symtile.affine.points import domain_mask
from symtile.affine.printing import format_expr
from symtile.affine.questions import Answer, Point
from symtile.affine.simplifier import Rewrite, simplify
from symtile.affine.solve import (
    MAX_ENUMERATION,
    Budget,
    find_nonzero,
    find_point,
    find_violation,
    independent_groups,
    tight_bounds,
)

__all__ = [
    "MAX_ENUMERATION",
    "NEVER",
    "Answer",
    "Atom",
    "Bound",
    "Budget",
    "Division",
    "Expr",
    "ExprLike",
    "FloorDiv",
    "IndexingMap",
    "Interval",
    "Kind",
    "Max",
    "Min",
    "Mod",
    "Point",
    "Product",
    "Rewrite",
    "Select",
    "Var",
    "as_expr",
    "as_map",
    "ceildiv",
    "connected",
    "count_points",
    "dims_of",
    "domain_mask",
    "drift",
    "evaluate_box",
    "find_nonzero",
    "find_point",
    "find_violation",
    "format_expr",
    "from_terms",
    "independent_groups",
    "mask_of_box",
    "maximum",
    "minimum",
    "normal_form",
    "peel",
    "safe_dtype",
    "select",
    "simplify",
    "sparse_grid",
    "substitution",
    "tight_bounds",
    "variables_of",
    "weighted_sum",
]
