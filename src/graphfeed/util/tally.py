"""What a producer or consumer has done so far."""

from collections import Counter
from dataclasses import dataclass, field

OUTCOMES = ("sent", "created", "updated", "deleted", "unchanged", "older", "repeated", "withheld", "rejected")


@dataclass
class Tally:
    """Written by the thread that runs the job, and read by any."""

    counts: Counter[str] = field(default_factory=Counter)
    """Each record is counted under "read", and again under one of OUTCOMES.

    A producer also acts on records that it did not read: "absent" counts the "deleted" records that a full read no
    longer listed, and "unknown" counts the "rejected" records whose state at the source it could not find out.
    """
    by_type: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Nodes and edges written, by (label or edge type, outcome)."""
    total: int | None = None
    """Roughly how many records there are to read, if that is known."""
    ready: bool = False
    """The job has reached its servers, and its last piece of work succeeded."""
    embedded: int = 0
    """How many chunks have been given a vector. The embedder's thread writes it."""

    def copy(self) -> Tally:
        """Safe while another thread counts, because `dict()` copies in one step."""
        return Tally(Counter(dict(self.counts)), Counter(dict(self.by_type)), self.total, self.ready, self.embedded)

    def add(self, other: Tally) -> None:
        self.counts.update(other.counts)
        self.by_type.update(other.by_type)
        self.embedded += other.embedded
