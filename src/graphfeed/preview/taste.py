"""A producer's first records, typed as they would be sent."""

import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from graphfeed.errors import SourceError
from graphfeed.kafka.envelope import Version, key_reader
from graphfeed.producers.records import Reading
from graphfeed.producers.source import Batch
from graphfeed.producers.sources import open_source
from graphfeed.project.contract import Contract
from graphfeed.project.project import Project


@dataclass
class Tasted:
    place: str
    key: Any
    """None if it cannot be read."""
    version: Version
    values: dict[str, Any]
    deleted: bool
    fault: str | None


def taste(project: Project, name: str, limit: int) -> list[Tasted]:
    producer = project.producer(name)
    with closing(open_source(project, name, producer, threading.Event())) as source:
        read = source.read(None)
        records = list(islice((record for batch in read.batches for record in _typed(batch, producer)), limit))
    if read.failed:
        raise SourceError("\n".join(read.failed.values()))
    return records


def _typed(batch: Batch, contract: Contract) -> Iterator[Tasted]:
    if not batch.rows:
        return
    reading = Reading(contract)
    read_key = key_reader([contract.fields[name].type for name in contract.key])
    keys, unreadable, unusable = reading.keys(batch.rows)
    keyless = unreadable | unusable
    columns, versions, deleted, reasons = reading.typed(batch)
    for index, cells in enumerate(zip(*columns, strict=True)):
        yield Tasted(
            f"{batch.origin}{batch.marks[index]}",
            None if index in keyless else read_key(keys[index]),
            versions[index],
            dict(zip(contract.fields, cells, strict=True)),
            index in deleted,
            batch.broken.get(index) or keyless.get(index) or reasons.get(index),
        )
