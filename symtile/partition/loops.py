"""How many times the body of a loop runs."""

from symtile.graph import operations as ops
from symtile.graph.inline import Value, flatten
from symtile.graph.reference import evaluate
from symtile.integers import ceil_div
from symtile.kernel.body.builder import integer_range


def trip_count(loop: Value) -> int | None:
    """For a result of a scan, or of a while that counts up to a constant. Otherwise None.

    >>> import jax, symtile
    >>> program = symtile.from_jax(lambda x: jax.lax.fori_loop(2, 7, lambda _, y: y * y, x), 1.5)
    >>> trip_count(flatten(program.computation).outputs[0])
    5
    """
    match loop.operation:
        case ops.Scan(axis):
            return loop.operands[0].type.shape[axis]
        case ops.While(condition, body):
            test, step = flatten(condition), flatten(body)
        case _:
            return None
    comparison = _uncopied(test.outputs[0])
    if comparison.operation not in (ops.Compare("LT"), ops.Compare("LE")):
        return None
    counter, limit = map(_uncopied, comparison.operands)
    if counter not in test.inputs:
        return None
    if limit in test.inputs:  # the limit may come in the state, if no step changes it
        place = test.inputs.index(limit)
        if _uncopied(step.outputs[place]) is not step.inputs[place]:
            return None
        limit = loop.operands[place]
    place = test.inputs.index(counter)
    following = _uncopied(step.outputs[place])
    rises = [x for x in following.operands if _uncopied(x) is not step.inputs[place]]
    if following.operation != ops.Elementwise("add") or len(rises) != 1:
        return None
    first, stop, rise = map(_integer, (loop.operands[place], limit, rises[0]))
    if first is None or stop is None or rise is None or rise <= 0:
        return None
    trips = max(ceil_div(stop + (comparison.operation == ops.Compare("LE")) - first, rise), 0)
    return trips if first + trips * rise <= integer_range(counter.type.element)[1] else None


def _uncopied(value: Value) -> Value:
    while isinstance(value.operation, ops.Copy):
        value = value.operands[0]
    return value


def _integer(value: Value) -> int | None:
    is_known = value.is_constant and value.type.kind in ("signed", "unsigned")
    return int(evaluate([value], {})[0]) if is_known else None
