"""Derives the names of fields, labels and edges from the names in a source."""

import re
import unicodedata
from collections.abc import Container
from itertools import chain, count


def snake(name: str) -> str:
    """Return the name's ASCII words in lower case, joined by _. The result is empty if it has none."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    return "_".join(re.findall(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*|[0-9]+", plain)).lower()[:60]


def camel(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def singular(name: str) -> str:
    if name.endswith(("ss", "us", "is", "news", "series", "species")):
        return name
    return re.sub(r"(?<=ss)es$|(?<=[cs]h)es$|(?<=x)es$|(?<=..)s$", "", re.sub(r"(?<=[^v])ies$", "y", name))


def unused(taken: Container[str], *choices: str) -> str:
    """Return the first choice that is not taken, or else the last one with a number added."""
    numbered = (f"{choices[-1]}{number}" for number in count(2))
    return next(name for name in chain(choices, numbered) if name not in taken)
