"""Finds the Python code that a definition names."""

import importlib
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphfeed.config.base import ConfigError
from graphfeed.errors import GraphfeedError

_LIBRARY_FOLDERS = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), Path(__file__).parents[1])
_LIBRARY_PREFIXES = ("<frozen", *(f"{folder}{os.sep}" for folder in _LIBRARY_FOLDERS))
_MODULE_FOLDERS: dict[str, Path] = {}
"""The project folder that each module came from."""


def resolve(reference: str | Callable[..., Any], folder: Path, *at: str) -> Callable[..., Any]:
    """Import `module:name` from the project's folder or an installed package. `at` locates errors in the file."""
    if not isinstance(reference, str):
        return reference
    module, colon, name = reference.partition(":")
    if not (module and colon and name):
        raise ConfigError(f'expected module:function, such as "my_code:{module or "read"}"', *at)
    module = module.removesuffix(".py")
    own = folder / f"{module}.py"
    if own.is_file() and _MODULE_FOLDERS.setdefault(module, folder) != folder:
        # One process can load several projects, as a test run does, and each may have a module of this name.
        sys.modules.pop(module, None)
        sys.path[:] = [entry for entry in sys.path if entry != str(_MODULE_FOLDERS[module])]
        _MODULE_FOLDERS[module] = folder
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        loaded = importlib.import_module(module)
        if own.is_file() and Path(getattr(loaded, "__file__", None) or "").resolve() != own.resolve():
            del _MODULE_FOLDERS[module]
            raise ImportError(f"another module is named {module}; rename {own.name}")
        found = getattr(loaded, name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ConfigError(f"cannot load {reference}: {error}", *at) from None
    except Exception as error:
        raise ConfigError(f"cannot load {reference}: {describe(error)}", *at) from None
    if not callable(found):
        raise ConfigError(f"{reference} is not a function or class", *at)
    return found  # type: ignore[no-any-return]


def describe(error: BaseException) -> str:
    """The type and line of an error in a user's code. Its text may quote a record, so only graphfeed's is shown."""
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [(code, line) for code, line in frames if not code.co_filename.startswith(_LIBRARY_PREFIXES)]
    code, line = own[-1] if own else frames[min(1, len(frames) - 1)]
    cause = str(error) if isinstance(error, GraphfeedError) else type(error).__name__
    return f"{cause} at {Path(code.co_filename).name}:{line} in {code.co_name}"


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
