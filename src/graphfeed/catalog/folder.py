"""A folder of catalogue CSV files as a source."""

import os
import threading
from pathlib import Path
from typing import Any

from graphfeed.catalog.entries import options_of
from graphfeed.catalog.layout import COLUMNS, SHEETS
from graphfeed.catalog.sheets import Sheets
from graphfeed.config.base import Model, Name
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.records.batches import Position, Read
from graphfeed.sources.files import FileSource


class _Options(Model):
    folder: Name


class Folder(FileSource):
    """Every file but the columns', which is read only to learn which columns exist."""

    _read = SHEETS
    _sent = [sheet for sheet in SHEETS if sheet is not COLUMNS]

    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        files = {"file": options_of(producer, _Options).folder, "format": "csv", "fields": {}, "delete_missing": True}
        super().__init__(producer.model_copy(update=files), folder, where, stop)
        self._producer = producer

    def read(self, position: Position | None) -> Read:
        sheets: Any = Sheets(self._producer, self._where, self._sent)
        self._format = sheets
        return super().read(position)

    def _names(self, ever_matched: bool) -> list[str]:
        cure = f"check CATALOG_DIR, or `folder` in {self._where}"
        try:
            held = {name.lower(): name for name in sorted(os.listdir(self._folder / self._pattern))}
        except OSError as error:
            raise SourceError(f"{self._pattern}: cannot list the folder: {error.strerror}; {cure}") from None
        if not any(sheet.file in held for sheet in SHEETS):
            raise SourceError(f"{self._pattern}: no file of a catalogue, such as {COLUMNS.file}, is there; {cure}")
        return [os.path.join(self._pattern, held[sheet.file]) for sheet in self._read if sheet.file in held]


class Columns(Folder):
    """The columns are most of a catalogue, so they have a producer of their own, and a YAML mapping."""

    _read = _sent = [COLUMNS]
