"""Detects a flood of rejects, which points to a wrong definition rather than to a few bad records."""

from collections import deque
from collections.abc import Iterable

_WINDOW = 1000
_MIN_REJECTS = 100


class RejectRate:
    """Trips at 100 or more rejects that make up over half of the last 1,000 records."""

    def __init__(self) -> None:
        self._seen = 0
        self._rejects: deque[int] = deque()

    def trips(self, records: int, rejected: Iterable[int]) -> bool:
        """Count a batch of `records`, given the indexes of its rejects, and return whether there is a flood."""
        tripped = False
        for index in sorted(rejected):
            self._rejects.append(self._seen + index)
            tripped |= self._count_in_window(self._seen + index + 1) > _WINDOW / 2
        self._seen += records
        count = self._count_in_window(self._seen)
        return tripped or (count >= _MIN_REJECTS and count > min(self._seen, _WINDOW) / 2)

    def _count_in_window(self, seen: int) -> int:
        while self._rejects and self._rejects[0] < seen - _WINDOW:
            self._rejects.popleft()
        return len(self._rejects)
