"""Entries: the records that the catalogue sources make. Each is a node with its edges, or an edge alone."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from graphfeed.catalog.ids import SECOND_LABELS, Claims, collision
from graphfeed.config.base import ConfigError
from graphfeed.config.producer import Producer
from graphfeed.records.batches import Batch
from graphfeed.records.sizes import BATCH_ROWS

M = TypeVar("M", bound=BaseModel)

Node = tuple[str, str]
"""A label and an id."""


class Edge(NamedTuple):
    """In the order of the `edges` field in the producers' definitions."""

    type: str
    from_label: str
    from_id: str
    to_label: str
    to_id: str
    criteria: str | None = None

    @property
    def id(self) -> str:
        return f"{self.from_label} {self.from_id} -> {self.to_id}"


def options_of(producer: Producer, model: type[M]) -> M:
    try:
        return model.model_validate(producer.options)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        raise ConfigError(": ".join([*map(str, first["loc"]), message]), "options", *first["loc"]) from None


class Entries:
    """Gathers the entries of one read, and turns them into the producer's rows."""

    def __init__(self, producer: Producer) -> None:
        self._fields = list(producer.fields)
        self._claims: defaultdict[str, Claims] = defaultdict(Claims)
        self._held: list[tuple[str, dict[str, Any]]] = []
        self._rejected: dict[int, str] = {}

    def __contains__(self, node: Node) -> bool:
        return node[1] in self._claims[node[0]]

    def add(self, kind: str, id: str, names: Hashable, place: str, /, **values: Any) -> bool:
        """Add a node, unless it is there. Returns False, and has it rejected, if other names have taken its id."""
        claims = self._claims[SECOND_LABELS.get(kind, kind)]
        new = id not in claims
        if earlier := claims.rival(id, names, place):
            key, reason = collision(id, names, str(earlier))
            self._rejected[len(self._held)] = reason
            self._held.append((place, {"kind": kind, "id": key}))
        elif new:
            edges = list(map(tuple, values.get("edges", ())))
            self._held.append((place, values | {"kind": kind, "id": id, "edges": edges}))
        return not earlier

    def link(self, edge: Edge, place: str) -> None:
        self.add(edge.type, edge.id, (), place, edges=[edge])

    def batches(self) -> Iterator[Batch]:
        """What has been added since the last call."""
        held, rejected = self._held, self._rejected
        self._held, self._rejected = [], {}
        for start in range(0, len(held), BATCH_ROWS):
            places, entries = zip(*held[start : start + BATCH_ROWS], strict=True)
            broken = {index - start: why for index, why in rejected.items() if start <= index < start + BATCH_ROWS}
            yield Batch([list(map(entry.get, self._fields)) for entry in entries], "", places, broken)
