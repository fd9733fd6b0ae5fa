"""One project file: read as YAML, filled from the environment, and validated with its line numbers."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, MappingNode, SequenceNode
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from graphfeed.config.base import ConfigError, Location
from graphfeed.errors import ProjectError, UnsetVariable
from graphfeed.limits import DEFINITION_DEPTH, DEFINITION_VALUES

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::([-+])([^}]*))?\}")


class _Constructor(SafeConstructor):
    """Leaves dates as the text that was typed."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return yaml


class Definition:
    """`where` names the definition in messages. `content` is its file, or a dict with the same keys.

    ${VARIABLES} are always replaced in a file, but in a dict only with `fill`.
    """

    def __init__(self, where: str, content: Path | Mapping[str, Any], fill: bool = False) -> None:
        self.where = where
        self._fills = fill or isinstance(content, Path)
        self._content = content if isinstance(content, Path) else dict(content)

    def validate[M: BaseModel](
        self, model: type[M], variables: Mapping[str, str], only: Collection[str] | None = None, context: Any = None
    ) -> M:
        """The definition as `model`. With `only`, other keys are left out, and their variables need no value."""
        data = {key: value for key, value in self.data.items() if only is None or key in only}
        with self.locating():
            filled = self._fill(data, variables, (), count(1)) if self._fills else data
        try:
            return model.model_validate(filled, context=context)
        except ValidationError as error:
            lines = dict.fromkeys(self._explain(details) for details in error.errors(include_input=False))
            raise ProjectError("\n".join(lines)) from None

    @contextmanager
    def locating(self, *at: str | int) -> Iterator[None]:
        """Turn a ConfigError into an error with this file and its line. Its location is relative to `at`."""
        try:
            yield
        except ConfigError as error:
            raise ProjectError(f"{self.place(*at, *error.at)}: {error}") from None

    def place(self, *at: str | int) -> str:
        """The file and line of the key at the path `at`, or of its nearest parent if that key is missing."""
        if not isinstance(self._content, Path):
            return f"{self.where} ({'.'.join(map(str, at))})" if at else self.where
        node, line = _yaml().compose(self._content.read_bytes()), 0
        for step in at:
            if isinstance(node, MappingNode):
                for key, value in node.value:
                    if key.value == str(step):
                        node, line = value, key.start_mark.line
            elif isinstance(node, SequenceNode) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
                line = node.start_mark.line
        return f"{self.where}:{line + 1}"

    @cached_property
    def data(self) -> dict[str, Any]:
        """The content before validation. A file is read on first use."""
        if not isinstance(self._content, Path):
            return self._content
        try:
            content = self._content.read_bytes()
            data = _yaml().load(content)
        except MarkedYAMLError as error:
            line = error.problem_mark.line
            cause = "this key appears twice" if isinstance(error, DuplicateKeyError) else error.problem
            text = b"".join(content.splitlines()[line : line + 1])
            hint = "; put quotes around a value that holds ${...} or @" if b"${" in text or b"@" in text else ""
            if "<block end>" in str(cause):
                hint = "; check the indentation of this line and those above it"
            raise ProjectError(f"{self.where}:{line + 1}: not valid YAML: {cause}{hint}") from None
        except YAMLError:
            raise ProjectError(f"{self.where}: not UTF-8 text; save the file as UTF-8") from None
        except RecursionError:
            raise ProjectError(f"{self.where}: nested more than {DEFINITION_DEPTH} deep") from None
        except OSError as error:
            raise ProjectError(f"{self.where}: {error.strerror}") from None
        if not isinstance(data, dict):
            raise ProjectError(f"{self.where}:1: expected lines of `key: value`")
        return data

    def _explain(self, details: ErrorDetails) -> str:
        at: Location = details["loc"]
        cause = details.get("ctx", {}).get("error")
        if isinstance(cause, ConfigError):
            return f"{self.place(*at, *cause.at)}: {cause}"
        name = next((step for step in reversed(at) if isinstance(step, str) and step.isidentifier()), "")
        if details["type"] == "missing":
            return f"{self.place(*at)}: `{name}` is missing; add it"
        if details["type"] in ("model_type", "dict_type"):
            cause = "expected keys with values"
        message = str(cause or details["msg"].replace("Input should be", "expected"))
        return f"{self.place(*at)}: `{name}`: {message}" if name else f"{self.place(*at)}: {message}"

    def _fill(self, value: Any, variables: Mapping[str, str], at: Location, counter: Iterator[int]) -> Any:
        """Replace variables after parsing, so that no variable's value can change the file's structure."""
        if next(counter) > DEFINITION_VALUES or len(at) > DEFINITION_DEPTH:
            message = f"over {DEFINITION_VALUES:,} values, or nested more than {DEFINITION_DEPTH} deep"
            raise ConfigError(message, *at[:1])
        if isinstance(value, dict):
            return {key: self._fill(item, variables, (*at, key), counter) for key, item in value.items()}
        if isinstance(value, list):
            return [self._fill(item, variables, (*at, index), counter) for index, item in enumerate(value)]

        def replace(match: re.Match[str]) -> str:
            escaped, name, operator, default = match.groups()
            if escaped:
                return match[0][1:]
            if operator == "+":
                return default if variables.get(name) else ""
            if default is None and name not in variables:
                raise UnsetVariable(f"{self.place(*at)}: the variable {name} is not set; export it, or put it in .env")
            return variables.get(name) or default or ""

        return _VARIABLE.sub(replace, value) if isinstance(value, str) else value
