"""Writes a kernel as pseudocode, in the manner of numpy."""

from collections.abc import Sequence

from symtile.affine import Var
from symtile.graph.inline import Value
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body
from symtile.kernel.writing import BodyWriter, Names, number_text, operator_text, tuple_text

_FUNCTIONS = {"exponential": "exp", "select": "where", "is-finite": "isfinite"}
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


def pseudocode(body: Body) -> str:
    return _Pseudocode(body).text()


class _Pseudocode(BodyWriter):
    """Tiles are broadcast by the names of their axes, so the text has no transposes."""

    def __init__(self, body: Body) -> None:
        super().__init__(
            body, Names(["load", "store", "dot", "where", "exp"]), 4 if body.grid else 0
        )
        self._arrays: dict[Value, str] = {}

    def text(self) -> str:
        counters = [axis.counter for axis in self.body.grid if axis.counter]
        names = [self.names.fresh(self.counter_name(v)) for v in counters]
        self.scopes[0].known.update(zip(counters, names, strict=True))
        self.write(self.body.statements)
        grid = f"for {', '.join(names)} in grid({', '.join(str(v.extent) for v in counters)}):"
        return "\n".join([grid, *self.scopes[0].lines] if counters else self.scopes[0].lines)

    def aligned(self, text: str, own: ir.Lanes, lanes: ir.Lanes) -> str:
        return text

    def transposed(self, text: str, order: Sequence[int]) -> str:
        return text

    def literal(self, op: ir.Literal) -> str:
        return number_text(op).removeprefix('float("').removesuffix('")').replace('complex("', "")

    def lane(self, lane: Var) -> str:
        return f"arange({lane.extent})"

    def filled(self, op: ir.Op, lanes: ir.Lanes) -> str:
        return f"full({tuple_text(self.shape(lanes))}, {self.tile(op)}, {op.element})"

    def load(self, op: ir.Load) -> str:
        fill = [f"other={self.literal(op.fill)}"] if op.fill else []
        return f"load({', '.join([*self._access(op), *fill])})"

    def store(self, store: ir.Store) -> None:
        element, *mask = self._access(store)
        text = f"store({', '.join([element, self.tile(store.value), *mask])})"
        self.line("", text, f"{store.array} = {store.array.type}")

    def _access(self, access: ir.Load | ir.Store) -> list[str]:
        if access.array not in self._arrays:
            hint = "OUT" if isinstance(access, ir.Store) else access.array.name.upper()
            self._arrays[access.array] = self.names.fresh(hint)
        index = ", ".join(self.index(e, access.lanes) for e in access.index)
        element = f"{self._arrays[access.array]}[{index or '()'}]"
        if access.predicate.is_trivial:
            return [element]
        return [element, f"mask={self.predicate(access.predicate, access.lanes)}"]

    def compute(self, op: ir.Compute) -> str:
        operands = [self.tile(x, op.lanes) for x in op.operands]
        if op.function == "convert":
            return f"{op.element}({operands[0]})"
        if op.function == "bitcast":
            return f"bitcast({operands[0]}, {op.element})"
        name = _FUNCTIONS.get(op.function, op.function.replace("-", "_"))
        return operator_text(op, operands) or f"{name}({', '.join(operands)})"

    def reduce(self, op: ir.ReduceLanes) -> str:
        function = op.combiner if isinstance(op.combiner, str) else "reduce"
        operands = ", ".join(self.tile(x) for x in op.operands)
        name = _REDUCTIONS.get(function, "reduce" if function == "reduce" else f"reduce_{function}")
        return f"{name}({operands}, over={self._axes(op.reduced)})"

    def scan(self, op: ir.ScanLane) -> str:
        arguments = [self.tile(op.operands[0]), f"along={self._axes((op.lane,))}"]
        arguments += ["reverse=True"] if op.reverse else []
        return f"cum{_REDUCTIONS[op.function]}({', '.join(arguments)})"

    def dot(self, op: ir.DotLanes) -> str:
        x, y, *addend = (self.tile(x) for x in op.operands)
        return " + ".join([*addend, f"dot({x}, {y}, over={self._axes(op.reduced)})"])

    def _axes(self, lanes: ir.Lanes) -> str:
        axes = dict.fromkeys(self.axis_of[lane] for lane in lanes)
        return f"({', '.join(self.position(axis, axis.lanes) for axis in axes)})"
