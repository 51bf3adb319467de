"""The table of rules, by the names of torch's operators."""

from collections.abc import Callable
from typing import Any, TypeVar

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
_RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    """Makes a function the rule for operators such as `aten.view`, or overloads `aten.view.dtype`.

    It takes a `TensorBuilder`, the type of the result or a list of those, and the operator's
    arguments. What it gives is then reshaped and converted to those types. It may raise `NoRule`.
    """

    def register(function: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names, function))
        return function

    return register


def rule_for(overload: str) -> Callable[..., Any] | None:
    return _RULES.get(overload) or _RULES.get(overload.rpartition(".")[0])
