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
    count_points,
    evaluate_box,
    mask_of_box,
    safe_dtype,
    sparse_grid,
    variables_of,
)
from symtile.affine.groups import connected, independent_groups, independent_parts
from symtile.affine.indexing_map import IndexingMap, as_map, dims_of, domain_mask
from symtile.affine.normal import normal_form
from symtile.affine.periods import periodicity
from symtile.affine.piecewise import Max, Min, Select, maximum, minimum, select
from symtile.affine.printing import Printer, format_expr
from symtile.affine.simplifier import Rewrite, simplify
from symtile.affine.solver.cases import Assignment
from symtile.affine.solver.counting import FEW_POINTS
from symtile.affine.solver.deadline import check_time, time_limit, timed
from symtile.affine.solver.effort import Attempt, Effort, cached_question, distinct_atoms
from symtile.affine.solver.points import (
    MAX_ENUMERATION,
    find_nonzero,
    find_point,
    gcd_of_values,
    tight_bounds,
)
from symtile.affine.solver.questions import Answer, Point
from symtile.affine.solver.reads import ReadSet, corners, flat_position, neighbours, range_size

__all__ = [
    "FEW_POINTS",
    "MAX_ENUMERATION",
    "NEVER",
    "Answer",
    "Assignment",
    "Atom",
    "Attempt",
    "Bound",
    "Division",
    "Effort",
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
    "Printer",
    "Product",
    "ReadSet",
    "Rewrite",
    "Select",
    "Var",
    "as_expr",
    "as_map",
    "cached_question",
    "ceildiv",
    "check_time",
    "connected",
    "corners",
    "count_points",
    "dims_of",
    "distinct_atoms",
    "domain_mask",
    "evaluate_box",
    "find_nonzero",
    "find_point",
    "flat_position",
    "format_expr",
    "from_terms",
    "gcd_of_values",
    "independent_groups",
    "independent_parts",
    "mask_of_box",
    "maximum",
    "minimum",
    "neighbours",
    "normal_form",
    "peel",
    "periodicity",
    "range_size",
    "safe_dtype",
    "select",
    "simplify",
    "sparse_grid",
    "substitution",
    "tight_bounds",
    "time_limit",
    "timed",
    "variables_of",
    "weighted_sum",
]
