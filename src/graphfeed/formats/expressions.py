"""JMESPath, for paths that are more than keys joined by dots. It is imported only when such a path is used."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions

from graphfeed.config.base import ConfigError, Location, unknown


def _to_floats(value: Any) -> Any:
    if isinstance(value, list):
        return [float(item) if isinstance(item, Decimal) else item for item in value]
    return float(value) if isinstance(value, Decimal) else value


class _Functions(Functions):
    """Passes floats to the numeric functions, which do not accept Decimal."""

    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        if function_name in ("abs", "avg", "ceil", "floor", "max", "min", "sort", "sum", "to_string", "type"):
            resolved_args = [_to_floats(argument) for argument in resolved_args]
        return super().call_function(function_name, resolved_args)


def _check_functions(node: Any, at: Location) -> None:
    """Report a misspelled function now. JMESPath would report it only when a record reaches it."""
    if isinstance(node, dict):
        if node["type"] == "function_expression" and node["value"] not in Functions.FUNCTION_TABLE:
            raise ConfigError(unknown("JMESPath function", node["value"], Functions.FUNCTION_TABLE), *at)
        for child in node["children"]:
            _check_functions(child, at)


def compile_expression(path: str, at: Location) -> Callable[[Any], Any]:
    try:
        expression = jmespath.compile(path)
    except JMESPathError:
        hint = """join keys with dots, and quote a key that holds other characters, as in '"first-name"'"""
        raise ConfigError(f'"{path}" is not valid JMESPath; {hint}', *at) from None
    _check_functions(expression.parsed, at)
    return partial(expression.search, options=jmespath.Options(custom_functions=_Functions()))
