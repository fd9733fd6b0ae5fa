"""The ids of a catalogue's nodes. They match Neocarta's, so tools made for its graph work on this one."""

import hashlib
from collections.abc import Hashable

SECOND_LABELS = {
    "OsiSemanticModel": "Domain",
    "OsiTable": "Table",
    "OsiColumn": "Column",
    "OsiAiContext": "Aspect",
    "OsiCustomExtensions": "Aspect",
}
"""The kinds of entry whose node has two labels, each with the label that holds the key."""


def make_id(*names: str) -> str:
    # `lower` picks the Greek final sigma by the letters after it, even across a dot. So the dots are put in last.
    return "\0".join(names).lower().replace(" ", "_").replace("-", "_").replace("\0", ".")


def hashed_id(parent: str, *texts: str) -> str:
    """The id of a node that is identified by its content."""
    return f"{parent}.{hashlib.md5('::'.join(texts).encode(), usedforsecurity=False).hexdigest()}"


class IdRegistry:
    """One label's ids in one read. `Order-Items` and `order_items` have one id, and the first keeps it."""

    def __init__(self) -> None:
        self._first: dict[int, tuple[int, object]] = {}

    def __contains__(self, id: str) -> bool:
        return hash(id) in self._first

    def register(self, id: str, names: Hashable, place: object) -> object | None:
        """Returns None, or the place at which other names have already taken the id."""
        hashed = hash(names)
        first, earlier = self._first.setdefault(hash(id), (hashed, place))
        return None if first == hashed else earlier


def collision(id: str, names: Hashable, earlier: str) -> tuple[str, str]:
    """A key for the second record, which does not overwrite the first, and the reason to reject it."""
    cause = "ids ignore case, and count spaces and hyphens as _"
    return f"{id} {names}", f"its id collides with that of {earlier} ({cause}); rename one of them"
