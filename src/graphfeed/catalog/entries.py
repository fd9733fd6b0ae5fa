"""Entries are the records that the catalogue sources produce. Each is a node with its edges, or just an edge."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from graphfeed.catalog.ids import SECOND_LABELS, IdRegistry, collision
from graphfeed.config.base import ConfigError
from graphfeed.config.producer import Producer
from graphfeed.records.batches import Batch
from graphfeed.records.sizes import BATCH_ROWS

Node = tuple[str, str]
"""A label and an id."""


class Edge(NamedTuple):
    """The fields are in the same order as those of `edges` in the producers' definitions."""

    type: str
    from_label: str
    from_id: str
    to_label: str
    to_id: str
    criteria: str | None = None

    @property
    def id(self) -> str:
        return f"{self.from_label} {self.from_id} -> {self.to_id}"


def options_of[M: BaseModel](producer: Producer, model: type[M]) -> M:
    try:
        return model.model_validate(producer.options)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        raise ConfigError(": ".join([*map(str, first["loc"]), message]), "options", *first["loc"]) from None


class Entries:
    """Collects the entries of one read, and turns them into the producer's rows."""

    def __init__(self, producer: Producer) -> None:
        self._fields = list(producer.fields)
        self._ids: defaultdict[str, IdRegistry] = defaultdict(IdRegistry)
        self._pending: list[tuple[str, dict[str, Any], str | None]] = []
        """Each entry's place, its fields, and the reason to reject it, if any."""

    def __contains__(self, node: Node) -> bool:
        return node[1] in self._ids[node[0]]

    def add(self, kind: str, id: str, names: Hashable, place: str, /, **values: Any) -> bool:
        """Add a node, unless it was added before. If other `names` have taken its id, reject it and return False."""
        ids = self._ids[SECOND_LABELS.get(kind, kind)]
        is_new = id not in ids
        if earlier := ids.register(id, names, place):
            key, reason = collision(id, names, str(earlier))
            self._pending.append((place, {"kind": kind, "id": key}, reason))
        elif is_new:
            edges = list(map(tuple, values.get("edges", ())))
            self._pending.append((place, values | {"kind": kind, "id": id, "edges": edges}, None))
        return not earlier

    def link(self, edge: Edge, place: str) -> None:
        self.add(edge.type, edge.id, (), place, edges=[edge])

    def batches(self) -> Iterator[Batch]:
        """The entries that were added since the last call."""
        pending, self._pending = self._pending, []
        for start in range(0, len(pending), BATCH_ROWS):
            places, entries, reasons = zip(*pending[start : start + BATCH_ROWS], strict=True)
            broken = {index: reason for index, reason in enumerate(reasons) if reason}
            yield Batch([list(map(entry.get, self._fields)) for entry in entries], "", places, broken)
