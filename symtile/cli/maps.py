"""`derive`, `explain` and `verify`, for a bare indexing map."""

from argparse import Namespace

from symtile.affine import IndexingMap
from symtile.cli.inputs import Input, element_dtype
from symtile.cli.outcome import Outcome
from symtile.cli.views import show_constraint, show_verdict, table, tile_data, with_requirements
from symtile.errors import ArgumentError
from symtile.text import point_text
from symtile.tiling import SymbolicTile, judge, smallest_operand


def derive(source: Input, options: Namespace) -> Outcome:
    tile = _tile_of(source, options)
    data, simplified = tile_data(tile), tile.map.simplify()
    rows = {
        "map": tile.map,
        "simplified": simplified != tile.map and simplified,
        "tile sizes": ", ".join(f"{t} in {t.bounds}" for t in tile.constraints.sizes),
        **{name: f"({', '.join(data[name])})" for name in ("offsets", "sizes", "strides")},
        "closed form": "" if tile.closed_form else "no; some sizes are decided one at a time",
    }
    constraint = show_constraint(with_requirements(tile.constraints, options))
    return Outcome(f"{table(rows)}\n{constraint.text}", data | constraint.data)


def explain(source: Input, options: Namespace) -> Outcome:
    tile = _tile_of(source, options)
    verdict = judge(with_requirements(tile.constraints, options), options.tile)
    if not verdict or 0 in tile.out_shape:
        return show_verdict(verdict, options)
    grid, runtime = tile.grid(options.tile), [r.lower for r in tile.map.runtime]
    middle = [n // 2 for n in grid]
    shown = show_verdict(verdict, options, tile.picture(options.tile, middle, runtime))
    box, offsets = tile.at(options.tile, middle, runtime), tile.grid_map(options.tile)
    rows = {
        "grid": point_text(grid),
        "box sizes": point_text(box.sizes),
        "box strides": point_text(box.strides),
        "box offsets": offsets,
        "shown": f"tile {point_text(tuple(middle))}, whose box is {box}",
    }
    data = {
        "grid": grid,
        "box": {"sizes": box.sizes, "strides": box.strides, "offsets": str(offsets)},
    }
    return Outcome(shown.text.replace("\n", f"\n{table(rows)}\n", 1), shown.data | data)


def verify(source: Input, options: Namespace) -> Outcome:
    from symtile.plan import lower

    tile = _tile_of(source, options)
    if options.tile is not None and not (verdict := tile.check(options.tile)):
        return show_verdict(verdict, options)
    shape, dtype = smallest_operand(tile.map), element_dtype(options)
    plan = lower(tile.map, shape, dtype, sizes=options.tile, out_shape=tile.out_shape)
    result = plan.verify()
    data = {
        "status": "valid",
        "verified": True,
        "sizes": plan.sizes,
        "operand_shape": shape,
        "plan": str(plan),
    }
    return Outcome(f"{plan}\n{result}", data)


def _tile_of(source: Input, options: Namespace) -> SymbolicTile:
    if options.fusion or options.output or getattr(options, "inputs", None):
        raise ArgumentError("--fusion, --output and --inputs are for programs, but INPUT is a map")
    return SymbolicTile.from_indexing_map(IndexingMap.parse(source.text), options.out_shape)
