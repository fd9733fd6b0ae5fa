"""What the embedder needs from a back end. The graph itself is its queue: a new chunk waits until it has a vector."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

Vector = list[float]


class Chunk(NamedTuple):
    id: Any
    hash: str
    text: str


class MissingVectors(NamedTuple):
    waiting: int = 0
    refused: int = 0


class ChunkStore(Protocol):
    """The chunks of one consumer, as one model sees them. Every method may raise Outage."""

    def of_other_model(self) -> Chunk | None:
        """Any chunk that has a vector from another model."""

    def begin(self) -> bool:
        """Make this the consumer's model, and let every chunk wait that has no vector from it.

        Returns False, and does nothing, unless the graph has this consumer's mapping as its current one.
        """

    def waiting(self, label: str, limit: int) -> AbstractContextManager[list[Chunk]]:
        """Some chunks that wait. Until the block ends, no other embedder is given any of this label."""

    def known_vectors(self, hashes: list[str]) -> dict[str, Vector | None]:
        """The vectors that other chunks with the same texts have. None is for a text that the model has refused."""

    def store(self, label: str, vectors: list[tuple[Chunk, Vector | None]]) -> None:
        """Chunks that are gone are skipped. Raises Fenced if the consumer has been started with another model."""

    def missing(self) -> MissingVectors: ...

    def close(self) -> None: ...
