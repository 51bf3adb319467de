"""Finds the blocks that a body's Pallas kernel fetches, without the cost of its whole text."""

from symtile.affine import Expr
from symtile.backends.pallas.body import PallasWriter
from symtile.backends.pallas.unused import names_read, without_unused
from symtile.kernel.body import ir
from symtile.kernel.body.build import Body
from symtile.kernel.writing import TextScope


def fetches_of(body: Body) -> PallasWriter:
    """A writer that has been through `body`. Its `first_loads` are those that the kernel reads."""
    arrays = {x.array: "x" for x in ir.all_of_type(ir.Load, body.statements)}
    count = max((x.number + 1 for x in ir.all_of_type(ir.Store, body.statements)), default=0)
    has_offsets = ir.all_of_type(ir.Offset, body.statements)
    writer = (_UnwrappedWriter if has_offsets else _BlankWriter)(body, (), arrays, ["out"] * count)
    writer.write_kernel()
    if writer.offsets:  # indices that only index maps read have no block
        read = names_read(without_unused("\n".join(["def _():", *writer.scopes[0].lines])))
        loads = writer.first_loads.items()
        writer.first_loads = {spec: x for spec, x in loads if writer.blocks[spec] in read}
    return writer


class _UnwrappedWriter(PallasWriter):
    """Spends no time on the layout of its lines."""

    def line(
        self, prefix: str, text: str, comment: str = "", scope: TextScope | None = None
    ) -> None:
        scope = scope or self.scopes[-1]
        scope.lines.append(" " * scope.indent + prefix + text)


class _BlankWriter(_UnwrappedWriter):
    """Writes `_` for whatever has no bearing on a block."""

    def _assign(self, op: ir.Op) -> None:
        if isinstance(op, ir.Load):
            self.load(op)
        self.scopes[-1].known[op] = "_"

    def index(self, e: Expr, lanes: ir.Lanes) -> str:
        return "_"

    def predicate(self, predicate: ir.Predicate, lanes: ir.Lanes) -> str:
        return "_"
