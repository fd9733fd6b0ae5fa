"""Hashes a Python mapping's code, so that an edit to it can be detected. The hash is stored in the graph."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, MethodType, ModuleType, NoneType
from typing import Any

from graphfeed.util.hashing import fingerprint

_IMMUTABLE = (str, bytes, int, float, NoneType, tuple, frozenset)

_FINGERPRINTS: dict[int, tuple[Any, str]] = {}
"""Each function is hashed once, before it first runs, because running it may change what looks like a constant."""


def code_fingerprint(folder: Path, *code: Any) -> str:
    """A hash of the given functions and classes, and of the helpers and constants that they use.

    Helpers are included if they are in `folder` or in the same package. Comments and formatting are ignored.
    """
    for each in code:
        if id(each) not in _FINGERPRINTS:
            _FINGERPRINTS[id(each)] = each, fingerprint(list(_Walk(folder, each).visit(each, True)))
    return fingerprint([_FINGERPRINTS[id(each)][1] for each in code])


class _Walk:
    def __init__(self, folder: Path, root: Any) -> None:
        self._folder, self._seen = folder, set[int]()
        while isinstance(root, partial):
            root = root.func
        self._package = _module(root).partition(".")[0]

    def visit(self, value: Any, constant: bool) -> Iterator[Any]:
        """Yield what to hash for `value`. A list, set or dict may be a cache, so it counts only if `constant`."""
        if isinstance(value, LazyImportType):
            with suppress(ImportError):  # It may be an optional package that the mapping does without.
                value = value.resolve()
        if isinstance(value, _IMMUTABLE) or (constant and isinstance(value, list | set | dict)):
            yield from self._data(value)
        elif isinstance(value, partial):
            yield from self._data([value.func, value.args, value.keywords])
        elif isinstance(value, MethodType):
            yield from self._data([value.__func__, value.__self__])
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            if self._is_own(value):
                yield from self._code(value)
            if inspect.isroutine(value) or hasattr(type(value), "cache_info"):
                yield from self.visit(getattr(value, "__wrapped__", None), False)

    def _data(self, value: Any) -> Iterator[Any]:
        if isinstance(value, set | frozenset):
            yield sorted(fingerprint(list(self.visit(item, True))) for item in value)
        elif isinstance(value, dict | list | tuple):
            yield [list(self.visit(item, True)) for item in (value.items() if isinstance(value, dict) else value)]
        else:
            yield ascii(value)

    def _code(self, value: Any) -> Iterator[Any]:
        if isinstance(value, FunctionType):
            yield _source(value.__code__)
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
            for name, each in (used | {name: cell.cell_contents for name, cell in cells}).items():
                yield from self.visit(each, name.isupper())
            yield from self._data([value.__defaults__, value.__kwdefaults__])
        elif isinstance(value, type | ModuleType):
            yield _source(value)
            members = [each for each in vars(value).values() if _is_written_function(each, value)]
            yield from self._data([*getattr(value, "__bases__", ()), *members])
        else:
            yield from self.visit(type(value), False)

    def _is_own(self, value: Any) -> bool:
        name = _module(value)
        package = name.partition(".")[0]
        file = getattr(sys.modules.get(name), "__file__", None) or ""
        if package == "graphfeed":
            # Of graphfeed itself only the catalogue's mappings count, or every release would require a replay.
            return self._package == package and name.startswith("graphfeed.catalog.")
        return (
            package == self._package
            or Path(file).is_relative_to(self._folder / package)
            or Path(file).parent == self._folder
        )


def _module(value: Any) -> str:
    return value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))


def _is_written_function(member: Any, owner: type | ModuleType) -> bool:
    """False for the functions that Python adds to a class, such as a dataclass's, which differ between its versions."""
    if not isinstance(member, FunctionType) or member.__name__ == "__annotate__":
        return False
    if isinstance(owner, ModuleType) or _source(owner) is None:
        return True
    return member.__code__.co_filename != "<string>" and member.__globals__["__name__"] not in sys.stdlib_module_names


def _names(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each)]
    return sorted({*code.co_names, *inner} - {"__file__", "__name__"})


@cache
def _source(code: Any) -> Any:
    """The normalized source, which is the same in every Python version. Code typed at a prompt has only bytecode."""
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
    except OSError, TypeError, SyntaxError:
        if not isinstance(code, CodeType):
            return None
        constants = [_source(each) if isinstance(each, CodeType) else _stable_repr(each) for each in code.co_consts]
        return code.co_code, code.co_names, constants


def _stable_repr(constant: Any) -> Any:
    return sorted(map(ascii, constant)) if isinstance(constant, frozenset) else ascii(constant)
