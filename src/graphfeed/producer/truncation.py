"""Refuses a CSV or YAML file that is truncated or has lost a column, by comparing it with its last read."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path

from graphfeed.errors import SourceError
from graphfeed.producer.state_store import FileEnd, StateStore
from graphfeed.records.batches import Batch, Read, part
from graphfeed.records.rows import RowReader
from graphfeed.records.sizes import size_of

_HINT = "finish copying it, or if it is whole, end it with a line break or use --allow-deletes"
_LOST_RECORDS = "and lacks records that it had, so that line is not loaded and nothing is deleted"
_SHORTER_ROW = "that was longer before, so that line is not loaded"


class TruncationCheck:
    """Checks one read. `has_footer` says that earlier reads had a row without a key, such as a row of totals."""

    def __init__(self, store: StateStore, reader: RowReader, folder: Path, deletes: bool, has_footer: bool) -> None:
        self._store, self._reader, self._folder = store, reader, folder
        self._deletes, self._has_footer = deletes, has_footer
        self._ends: dict[str, FileEnd] = {}
        self._lost_columns: dict[str, list[str]] = {}
        self._errors: list[str] = []

    def filter(self, batches: Generator[Batch], read: Read, trusted: bool) -> Generator[Batch]:
        """Pass on all but the refused rows, then raise SourceError if there were any. A `trusted` read has none."""
        try:
            with closing(batches):
                for batch in batches:
                    if trusted or not self._has_lost_columns(batch):
                        yield from self._check_last_row(batch, trusted)
        except SourceError:
            self._store.record_file_ends([end for end in self._ends.values() if end.name in read.finished_files])
            raise
        finally:
            if self._errors:
                read.files_after_failure.clear()
                read.finished_files.clear()
        self._store.record_file_ends(list(self._ends.values()))
        if self._errors:
            raise SourceError("\n".join(self._errors[:5]))

    def _has_lost_columns(self, batch: Batch) -> bool:
        """Whether the batch's file lacks a column that it had. Loading it would erase that field in every record."""
        name = batch.file
        if batch.columns and name not in self._lost_columns:
            end = self._store.file_end(name)
            before = end.columns.split("\n") if end else []
            self._lost_columns[name] = [each for each, found in batch.columns.items() if not found and each in before]
            for column in self._lost_columns[name]:
                cause = f'{name or batch.origin} no longer has the column "{column}", so it is not loaded'
                hint = "correct the file or the field's `path`, or if the column is gone for good, use --allow-deletes"
                self._errors.append(f"{cause}; {hint}")
        return bool(self._lost_columns.get(name))

    def _check_last_row(self, batch: Batch, trusted: bool) -> Iterator[Batch]:
        position = batch.position
        if batch.rows:
            last = len(batch.rows) - 1
            (key,), _, _ = self._reader.keys(batch.rows[last:])
            columns = "\n".join(column for column, found in batch.columns.items() if found)
            end = FileEnd(batch.file, self._store.read_id, key, batch.unterminated, size_of(batch.rows[last]), columns)
            self._ends[end.name] = end
            if batch.unterminated:
                # The other rows go first, so that the state store knows which records the file still has.
                yield part(batch, list(range(last)))
                batch = part(batch, [last])
                if not trusted and (sign := self._sign_of_truncation(batch)):
                    place = f"{batch.origin}{batch.marks[0]}"
                    self._errors.append(f"{place}: the file stops in the middle of a line {sign}; {_HINT}")
                    del self._ends[end.name]
                    return
        # The position must not move past a refused file, or the next poll would skip it.
        batch.position = None if self._errors else position
        yield batch

    def _sign_of_truncation(self, last: Batch) -> str | None:
        """Why a file's last row, which has no line break, seems to be cut off. None if it seems whole."""
        (key,), (content,), unreadable, _ = self._reader.identity(last)
        if unreadable and (self._has_footer or not self._deletes):
            return None
        own_end = self._store.file_end(last.file)
        earlier_ends = [own_end] if own_end else self._ends_of_removed_files
        states = self._store.find([key, *(end.last_key for end in earlier_ends)])
        unchanged = key in states and states[key].content == content
        for end in earlier_ends:
            if unchanged and key == end.last_key:
                return None
            if end.unterminated:
                # This file had no final line break before either. A truncated copy would also lack its old last record.
                reaches_old_end = key == end.last_key or (end.last_key in states and states[end.last_key].listed)
                if unchanged or reaches_old_end or (key not in states and not self._deletes):
                    return None
        if any(self._store.has_lost_records(end, key) for end in earlier_ends):
            return _LOST_RECORDS
        if any(key == end.last_key and size_of(last.rows[0]) < end.last_row_size for end in earlier_ends):
            return _SHORTER_ROW
        return None

    @cached_property
    def _ends_of_removed_files(self) -> list[FileEnd]:
        """With `delete_missing`, a file with a new name is taken to replace the files that are gone."""
        ends = self._store.file_ends() if self._deletes else []
        return [end for end in ends if not (self._folder / end.name).exists()]
