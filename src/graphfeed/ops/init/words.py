"""Names for fields, labels and edges, made from a source's own."""

import re
import unicodedata
from collections.abc import Container
from itertools import count


def snake(name: str) -> str:
    """Lower-case ASCII words joined by _. Empty if `name` has none."""
    plain = "".join(sign for sign in unicodedata.normalize("NFKD", name) if not unicodedata.combining(sign))
    return "_".join(re.findall(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*|[0-9]+", plain)).lower()[:60]


def camel(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def singular(name: str) -> str:
    if name.endswith(("ss", "us", "is", "news", "series", "species")):
        return name
    return re.sub(r"(?<=ss)es$|(?<=[cs]h)es$|(?<=x)es$|(?<=..)s$", "", re.sub(r"(?<=[^v])ies$", "y", name))


def unused(taken: Container[str], *wishes: str) -> str:
    """The first wish that is free, or else the last with a number."""
    free = next((wish for wish in wishes if wish not in taken), None)
    return free or next(name for number in count(2) if (name := f"{wishes[-1]}{number}") not in taken)
