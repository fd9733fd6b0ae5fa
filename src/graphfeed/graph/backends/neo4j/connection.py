"""Connects to Neo4j, and runs transactions on it."""

import logging
import re
import ssl
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import neo4j
from neo4j import exceptions

from graphfeed.devstack import servers
from graphfeed.errors import GraphfeedError, Outage, ServerError
from graphfeed.graph.backends.neo4j.errors import translate
from graphfeed.graph.model.protocols import Conflict
from graphfeed.util.retry import backoff

_ATTEMPTS = 30
_DRIVER_LOGGERS = ("neo4j", "neo4j.io", "neo4j.pool", "neo4j.session", "neo4j.notifications", "neo4j.auth_management")
_open_sessions: Counter[int] = Counter()
"""How many of graphfeed's sessions each thread has open."""


class Connection:
    """It connects at once. A driver that is passed in is used as it is, and is not closed."""

    def __init__(self, variables: Mapping[str, str], ca: Path | None = None, driver: neo4j.Driver | None = None):
        for name in _DRIVER_LOGGERS:
            logging.getLogger(name).addFilter(_is_not_ours)
        self._owned = driver is None
        if driver is None:
            variables = servers.locate("neo4j", variables)
            driver = _connect(variables, ca)
        self.driver = driver
        self._database = variables.get("NEO4J_DATABASE") or None

    def close(self) -> None:
        if self._owned:
            with _unlogged():
                self.driver.close()

    @contextmanager
    def session(self, **options: Any) -> Iterator[neo4j.Session]:
        options = {"database": self._database, "notifications_min_severity": "OFF"} | options
        with _unlogged(), self.driver.session(**options) as session:
            yield session

    @contextmanager
    def transaction(self, timeout: float | None = None) -> Iterator[neo4j.Transaction]:
        """It commits when the block ends without an error."""
        with _translating(), self.session() as session, session.begin_transaction(timeout=timeout) as transaction:
            yield transaction

    def ask(self, statement: str, /, **parameters: Any) -> list[neo4j.Record]:
        """Run one statement in a transaction of its own, which takes one round trip."""

        def attempt() -> list[neo4j.Record]:
            with _translating(), self.session() as session:
                return list(session.run(statement, parameters))

        return retry_conflicts(attempt)

    def stream(self, statement: str, /, **parameters: Any) -> Iterator[neo4j.Record]:
        """A statement's rows, fetched as they are needed."""
        with self.transaction() as transaction:
            yield from transaction.run(statement, parameters)


def retry_conflicts[T](attempt: Callable[[], T]) -> T:
    for failures in range(1, _ATTEMPTS):
        with suppress(Conflict):
            return attempt()
        time.sleep(backoff(failures, first=0.005, longest=1))
    raise ServerError("other writers keep changing the same nodes in Neo4j")


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except (exceptions.GqlError, OSError) as error:
        raise translate(error) from None


@contextmanager
def _unlogged() -> Iterator[None]:
    """The driver logs parameters and errors that quote values. What it logs for the host program is left alone."""
    thread = threading.get_ident()
    _open_sessions[thread] += 1
    try:
        yield
    finally:
        _open_sessions[thread] -= 1
        if not _open_sessions[thread]:
            del _open_sessions[thread]


def _is_not_ours(_: logging.LogRecord) -> bool:
    return threading.get_ident() not in _open_sessions


def _connect(variables: Mapping[str, str], ca: Path | None) -> neo4j.Driver:
    uri, password = variables["NEO4J_URI"], variables.get("NEO4J_PASSWORD")
    if "@" in uri:
        raise GraphfeedError("NEO4J_URI cannot hold credentials; put them in NEO4J_USERNAME and NEO4J_PASSWORD")
    auth = (variables.get("NEO4J_USERNAME") or "neo4j", password) if password else None
    options: dict[str, Any] = {"auth": auth, "connection_timeout": 8, "telemetry_disabled": True}
    try:
        if ca:
            options["ssl_context"] = ssl.create_default_context(cafile=ca)
        # The driver accepts an SSL context only with a scheme that says nothing of encryption.
        driver = neo4j.GraphDatabase.driver(re.sub(r"\+s(sc)?://", "://", uri) if ca else uri, **options)
    except OSError:
        raise GraphfeedError(f"{ca}: not a readable PEM file; check NEO4J_CA or `neo4j.ca`") from None
    except exceptions.ConfigurationError, ValueError:
        raise GraphfeedError("NEO4J_URI is not like neo4j://host:7687") from None
    try:
        with _unlogged(), driver.session(database=variables.get("NEO4J_DATABASE") or None) as session:
            session.run("RETURN 1").consume()
    except (exceptions.GqlError, OSError, ValueError) as error:
        driver.close()
        if isinstance(error, exceptions.AuthError) and not password:
            servers.required("NEO4J_PASSWORD", variables)
        if isinstance(error, exceptions.Neo4jError):
            raise translate(error) from None
        if "CERTIFICATE_VERIFY_FAILED" in "".join(traceback.format_exception(error)):
            hint = "name its authority's PEM file in NEO4J_CA, and use a host name that it lists"
            raise GraphfeedError(f"the certificate of Neo4j at {uri} is not trusted; {hint}") from None
        raise Outage(f"cannot reach Neo4j at {uri}; check NEO4J_URI, and use neo4j+s:// if it needs TLS") from None
    return driver
