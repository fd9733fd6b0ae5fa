"""A producer's first records, typed as they would be sent."""

import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from graphfeed.config.contract import Contract
from graphfeed.config.project import Project
from graphfeed.errors import SourceError
from graphfeed.records.batches import Batch
from graphfeed.records.keys import Version, key_reader
from graphfeed.records.rows import RowReader
from graphfeed.sources.registry import open_source


@dataclass
class SampledRecord:
    place: str
    key: Any
    """None if the key cannot be read."""
    version: Version
    values: dict[str, Any]
    deleted: bool
    fault: str | None


def sample_records(project: Project, name: str, limit: int) -> list[SampledRecord]:
    producer = project.producer(name)
    with closing(open_source(project, name, producer, threading.Event())) as source:
        read = source.read(None)
        records = list(islice((record for batch in read.batches for record in _typed(batch, producer)), limit))
    if read.failed:
        raise SourceError("\n".join(read.failed.values()))
    return records


def _typed(batch: Batch, contract: Contract) -> Iterator[SampledRecord]:
    if not batch.rows:
        return
    reader = RowReader(contract)
    read_key = key_reader([contract.fields[name].type for name in contract.key])
    keys, unreadable, unusable = reader.keys(batch.rows)
    keyless = unreadable | unusable
    columns, versions, deleted, reasons = reader.typed(batch)
    for index, cells in enumerate(zip(*columns, strict=True)):
        yield SampledRecord(
            f"{batch.origin}{batch.marks[index]}",
            None if index in keyless else read_key(keys[index]),
            versions[index],
            dict(zip(contract.fields, cells, strict=True)),
            index in deleted,
            batch.broken.get(index) or keyless.get(index) or reasons.get(index),
        )
