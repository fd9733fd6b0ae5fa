"""What a producer or consumer has done so far."""

from collections import Counter
from dataclasses import dataclass, field

OUTCOMES = ("sent", "created", "updated", "deleted", "unchanged", "older", "repeated", "withheld", "rejected")


@dataclass
class Tally:
    """Written by the thread that runs the job, and read by any."""

    counts: Counter[str] = field(default_factory=Counter)
    """Records: "read", and each of those under one of OUTCOMES.

    A producer also acts on records that it did not read. "absent" says how many of the "deleted" were missing from a
    full read, and "unknown" how many of the "rejected" were of unknown state.
    """
    by_type: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Nodes and edges, by label or type and by what happened to them."""
    total: int | None = None
    """About how many records there are to read, if that is known."""
    ready: bool = False
    """The job has reached its servers, and its last piece of work succeeded."""

    def copy(self) -> "Tally":
        return Tally(Counter(dict(self.counts)), Counter(dict(self.by_type)), self.total, self.ready)

    def add(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.by_type.update(other.by_type)
