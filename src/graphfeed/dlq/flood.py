"""Tells a few bad records from a wrong definition."""

from collections import deque
from collections.abc import Iterable

_WINDOW = 1000
_FEWEST = 100


class FloodGauge:
    """Trips at 100 or more rejects that make up over half of the last 1,000 records."""

    def __init__(self) -> None:
        self._seen = 0
        self._rejects: deque[int] = deque()

    def trips(self, records: int, rejected: Iterable[int]) -> bool:
        """Count a batch of `records`, given the indexes of its rejects."""
        tripped = False
        for index in sorted(rejected):
            self._rejects.append(self._seen + index)
            tripped |= self._within(self._seen + index + 1) > _WINDOW / 2
        self._seen += records
        count = self._within(self._seen)
        return tripped or (count >= _FEWEST and count > min(self._seen, _WINDOW) / 2)

    def _within(self, seen: int) -> int:
        while self._rejects and self._rejects[0] < seen - _WINDOW:
            self._rejects.popleft()
        return len(self._rejects)
