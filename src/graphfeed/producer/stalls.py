"""Refuses a CSV or YAML file that is cut short or has lost a column, by comparing it with how it last was."""

from dataclasses import replace
from pathlib import Path

from graphfeed.errors import SourceError
from graphfeed.producer.state_store import FileEnd, StateStore, origin_of
from graphfeed.records.batches import Batch
from graphfeed.records.newest import part
from graphfeed.records.rows import RowReader
from graphfeed.records.sizes import size_of

_FIX = "finish copying it, or if it is whole, end it with a line break or use --allow-deletes"
_STALLED = (
    "the file stops in the middle of a line and lacks records that it had, so that line is not loaded and nothing is "
    f"deleted; {_FIX}"
)
_SHORTER = f"the file stops in the middle of a line that was longer before, so that line is not loaded; {_FIX}"


class StallCheck:
    """For one read. A last line with no line break is refused if its file has lost records since it was last whole."""

    def __init__(self, ledger: StateStore, reading: RowReader, folder: Path, deletes: bool, has_footer: bool) -> None:
        """`has_footer`: earlier reads had a row without a key, such as a row of totals."""
        self._ledger, self._reading, self._folder = ledger, reading, folder
        self._deletes, self._has_footer = deletes, has_footer
        self._ends: dict[str, FileEnd] = {}
        self._gone: list[FileEnd] | None = None
        self.stalled: list[str] = []
        """Why each line or file was refused."""
        self._lost_columns: dict[str, list[str]] = {}

    def has_lost_columns(self, batch: Batch) -> bool:
        """Whether the batch's file lacks a column that it had. Loading it would erase that field in every record."""
        name = origin_of(f"{batch.origin}0")
        if batch.columns and name not in self._lost_columns:
            before = {column for end in self._ledger.file_ends([name]) for column in end.columns.split("\n")}
            self._lost_columns[name] = [each for each, found in batch.columns.items() if not found and each in before]
            for column in self._lost_columns[name]:
                fix = "correct the file or the field's `path`, or if the column is gone for good, use --allow-deletes"
                self.stalled.append(
                    f'{name or batch.origin} no longer has the column "{column}", so it is not loaded; {fix}'
                )
        return bool(self._lost_columns.get(name))

    def split(self, batch: Batch) -> tuple[Batch, Batch | None]:
        """The batch's whole rows, and its last row if that may be cut short."""
        if not batch.rows:
            return batch, None
        name, last = origin_of(f"{batch.origin}0"), len(batch.rows) - 1
        key = self._reading.keys(batch.rows[last:])[0][0]
        columns = "\n".join(column for column, found in batch.columns.items() if found)
        self._ends[name] = FileEnd(name, self._ledger.read, key, batch.unterminated, size_of(batch.rows[last]), columns)
        if not batch.unterminated:
            return batch, None
        return part(batch, list(range(last))), replace(part(batch, [last]), position=batch.position)

    def refuses(self, last: Batch) -> bool:
        """Judge a file's last row, once the ledger has met all rows before it."""
        name = origin_of(f"{last.origin}0")
        (key,), (content,), unreadable, _ = self._reading.identity(last)
        if unreadable and (self._has_footer or not self._deletes):
            return False
        earlier = self._ledger.file_ends([name]) or self._replaced_files()
        known = self._ledger.find([key, *(end.last_key for end in earlier)])
        unchanged = key in known and known[key].content == content
        for end in earlier:
            if unchanged and key == end.last_key:
                return False
            if end.unterminated:
                # This file never had a last line break. A stalled copy would also lack the record it used to end with.
                reaches_old_end = key == end.last_key or (end.last_key in known and known[end.last_key].listed)
                if unchanged or reaches_old_end or (key not in known and not self._deletes):
                    return False
        if any(self._ledger.has_lost_records(end, key) for end in earlier):
            why = _STALLED
        elif any(key == end.last_key and size_of(last.rows[0]) < end.last_size for end in earlier):
            why = _SHORTER
        else:
            return False
        self.stalled.append(f"{last.origin}{last.marks[0]}: {why}")
        del self._ends[name]
        return True

    def finish(self, finished: set[str] | None) -> None:
        """Remember how the files end that were read to their end. None stands for all."""
        self._ledger.note_file_ends([end for name, end in self._ends.items() if finished is None or name in finished])
        self._ends.clear()

    def error(self) -> SourceError:
        return SourceError("\n".join(self.stalled[:5]))

    def _replaced_files(self) -> list[FileEnd]:
        """Under `delete_missing`, a file with a new name takes the place of those that are gone."""
        if self._gone is None:
            ends = self._ledger.file_ends(None) if self._deletes else []
            self._gone = [end for end in ends if not (self._folder / end.name).exists()]
        return self._gone
