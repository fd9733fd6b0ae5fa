"""Public names that are imported when first used, so that the command line starts at once."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def exports(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Build a package's `__getattr__`. `modules` maps each name to its module, relative to graphfeed."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"graphfeed.{modules[name]}"), name)

    return find
