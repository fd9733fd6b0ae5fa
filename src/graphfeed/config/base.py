"""What all project models share: strict keys, durations, and errors that say which key is wrong."""

import difflib
import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Location = tuple[str | int, ...]


class ConfigError(ValueError):
    """Raised by a validator. `at` is the path from the validated model to the wrong key, used to find its line."""

    def __init__(self, message: str, *at: str | int) -> None:
        super().__init__(message)
        self.at: Location = at


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """The message for a name that is not one of `valid`, with the closest valid name as a suggestion."""
    choices = list(valid)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f'did you mean "{nearest[0]}"?' if nearest else f"expected one of: {', '.join(choices) or '(none)'}"
    return f'unknown {what} "{name}"; {hint}'


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            valid = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in valid:
                    raise ConfigError(unknown("key", key, valid), key)
        return data


_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def seconds(value: Any) -> float:
    """Read `90`, `500ms`, `2s`, `10m`, `1h`, `7d` or `2w` as seconds."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(ms|s|m|h|d|w)?", str(value).strip())
    if not match:
        raise ValueError("expected a duration such as 500ms, 30s, 10m, 1h or 7d")
    return float(match[1]) * _UNITS[match[2] or "s"]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Duration = Annotated[float, BeforeValidator(seconds, json_schema_input_type=str | float)]
Names = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]
Name = Annotated[str, Field(min_length=1)]
