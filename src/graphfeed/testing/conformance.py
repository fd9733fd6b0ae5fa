"""The behaviour that every connector must have, checked against real servers."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any
from unittest.mock import patch

import neo4j

from graphfeed.api.protocols import SourceConnectorProtocol
from graphfeed.errors import StateError
from graphfeed.testing.sandbox import Sandbox, Snapshot

_THREAD_SECONDS = 5


def check_connector(make: Callable[..., Any], sandbox: Sandbox, change: Callable[[], object], **run: Any) -> None:
    """Check the order of stages, idempotence, convergence and cleanup. An AssertionError names the broken rule.

    `make(driver=...)` builds a new connector and its project; the driver may be None. `change()` edits the source so
    that the graph must change, and should also remove something. `run` is passed to `extract` and `ingest`.
    """
    with patch.object(sandbox.driver, "close") as closed, _nothing_left_open():
        connector = make(driver=sandbox.driver)
        complete = isinstance(connector, SourceConnectorProtocol)
        _expect(complete, "protocol: a method of SourceConnectorProtocol is missing")
        with connector as entered:
            _expect(entered is connector, "resources: `with` must give the connector itself")
            first = _check_order(connector, sandbox, run)
            connector.ingest(**run)
            _expect(sandbox.snapshot() == first, "idempotence: a second ingest() of the same source changed the graph")
            change()
            connector.ingest(**run)
        connector.close()
        _expect(not closed.called, "resources: the connector closed a driver that it was given")
        _expect_state_error(lambda: connector.extract(**run), "resources: extract() after close()")
    changed = sandbox.snapshot()
    _expect(changed != first, "convergence: the change of the source did not reach the graph")
    # Load into new topics and an empty graph. The project may take its variables from the environment or the sandbox.
    with (
        closing(Sandbox(sandbox.variables)) as fresh,
        patch.dict(os.environ, fresh.variables),
        patch.dict(sandbox.variables, fresh.variables),
    ):
        with _nothing_left_open(), make(driver=None) as connector:
            connector.ingest(**run)
        _expect(sandbox.snapshot() == changed, "convergence: the updated graph differs from a clean load")


def _check_order(connector: Any, sandbox: Sandbox, run: dict[str, Any]) -> Snapshot:
    before = sandbox.snapshot()
    _expect_state_error(connector.transform, "order: transform() before extract()")
    _expect_state_error(connector.load, "order: load() before extract()")
    connector.extract(**run)
    _expect_state_error(connector.load, "order: load() before transform()")
    connector.transform()
    _expect(sandbox.snapshot() == before, "order: the graph changed before load()")
    connector.load()
    loaded = sandbox.snapshot()
    _expect(loaded != before, "order: load() wrote nothing")
    connector.extract(**run)
    _expect_state_error(connector.load, "order: load() straight after a new extract()")
    return loaded


@contextmanager
def _nothing_left_open() -> Iterator[None]:
    threads, connect, close_mocks = set(threading.enumerate()), neo4j.GraphDatabase.driver, []

    def connect_and_watch(*arguments: Any, **options: Any) -> neo4j.Driver:
        driver = connect(*arguments, **options)
        close_mocks.append(patch.object(driver, "close", wraps=driver.close).start())
        return driver

    with patch.object(neo4j.GraphDatabase, "driver", connect_and_watch):
        yield
    _expect(all(close.called for close in close_mocks), "resources: a driver that the connector made is still open")
    for thread in set(threading.enumerate()) - threads:
        if not thread.daemon:
            thread.join(_THREAD_SECONDS)
            _expect(not thread.is_alive(), f"resources: the thread {thread.name} still runs after close()")


def _expect_state_error(stage: Callable[[], object], what: str) -> None:
    try:
        stage()
    except StateError:
        return
    raise AssertionError(f"{what} must raise StateError")


def _expect(condition: bool, rule: str) -> None:
    if not condition:
        raise AssertionError(rule)
