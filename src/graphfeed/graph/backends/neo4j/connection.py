"""The way to Neo4j, and what each of its errors means for a batch."""

import logging
import re
import ssl
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import neo4j
from neo4j import exceptions

from graphfeed.devstack import servers
from graphfeed.errors import BadRecord, GraphfeedError, Outage, ServerError
from graphfeed.util.retry import backoff

# The driver logs statements' parameters, and its errors quote values.
logging.getLogger("neo4j").setLevel(logging.CRITICAL)


class Conflict(Exception):
    """Another writer changed what this batch had read. The batch must be worked out again."""


class TimedOut(Outage):
    """The transaction took longer than it was given."""


_CONFLICTS = ("DeadlockDetected", "EntityNotFound", "Outdated", "ConstraintsChanged")
_TIMEOUTS = ("TransactionTimedOut", "TransactionTimedOutClientConfiguration", "LockClientStopped", "Terminated")
_PASSING = (
    "DatabaseUnavailable",
    "NotALeader",
    "ForbiddenOnReadOnlyDatabase",
    "ReplicationFailure",
    "LeaseExpired",
    "TransactionNotFound",
    "AuthorizationExpired",
    "AuthProviderTimeout",
    "BookmarkTimeout",
    "Interrupted",
    "LockAcquisitionTimeout",
    "MaximumTransactionLimitReached",
    "NoThreadsAvailable",
)
_ATTEMPTS = 30
_BAD_VALUES = ("TypeError", "ArgumentError", "ArithmeticError", "SemanticError")
_BROKEN = (exceptions.ServiceUnavailable, exceptions.SessionExpired, exceptions.ConnectionPoolError, OSError)


def translate(error: Exception) -> Exception:
    """The server's messages can quote a record's values, so they are read here and never passed on."""
    if isinstance(error, exceptions.ResultFailedError) and isinstance(error.__cause__, Exception):
        return translate(error.__cause__)
    if not isinstance(error, exceptions.Neo4jError):
        return Outage(f"Neo4j does not answer ({type(error).__name__})") if isinstance(error, _BROKEN) else error
    code, message = error.code or "", error.message or ""
    title = code.rpartition(".")[2]
    if title in _CONFLICTS or "still has relationships" in message:
        return Conflict()
    if title in _TIMEOUTS:
        return TimedOut("Neo4j has not finished a transaction in time")
    if title == "ConstraintValidationFailed":
        return Violation(message)
    if "too large to index" in message:
        return BadRecord("a key or indexed property is over Neo4j's limit of about 8,000 bytes")
    if title in _BAD_VALUES or "OutOfMemory" in title or title == "TransactionMemoryLimit":
        return (OutOfMemory if "Memory" in title else BadRecord)(f"Neo4j cannot store the record ({title})")
    if isinstance(error, exceptions.AuthError) or title == "AuthenticationRateLimit":
        return GraphfeedError("Neo4j refused the login; check NEO4J_USERNAME and NEO4J_PASSWORD")
    if title == "DatabaseNotFound":
        return GraphfeedError("Neo4j has no such database; check NEO4J_DATABASE")
    if title in _PASSING:
        return Outage(f"Neo4j cannot answer now ({code})")
    if not isinstance(error, exceptions.ClientError):
        return ServerError(f"Neo4j answers with the error {code}")
    if title == "TransactionHookFailed":
        return GraphfeedError(f"Neo4j refused a commit ({code}); check the database's triggers and its size limit")
    return GraphfeedError(f"Neo4j refused a statement ({code}); check that the user may write and create indexes")


class OutOfMemory(BadRecord):
    """The server ran out of transaction memory."""


class Violation(BadRecord):
    def __init__(self, message: str) -> None:
        found = re.search(r"with label (`.*?`) and propert\w+ (`.*?`)", message)
        rule = f"another {found[1]} node has the same {found[2]}" if found else "the record breaks a constraint"
        super().__init__(f"{rule}; the constraint is not this mapping's, so see SHOW CONSTRAINTS")
        self._message = message

    def concerns(self, label: str, name: str) -> bool:
        return f"`{label}` and propert" in self._message and f"`{name}` = " in self._message


class Connection:
    """Connects at once. A driver that is passed in is used as it is, and is not closed."""

    def __init__(self, variables: Mapping[str, str], ca: Path | None = None, driver: neo4j.Driver | None = None):
        self._owned = driver is None
        if driver is None:
            variables = servers.locate("neo4j", variables)
            driver = _connect(variables, ca)
        self.driver = driver
        self._database = variables.get("NEO4J_DATABASE") or None

    def close(self) -> None:
        if self._owned:
            self.driver.close()

    def session(self, **options: Any) -> neo4j.Session:
        return self.driver.session(database=self._database, notifications_min_severity="OFF", **options)

    @contextmanager
    def transaction(self, timeout: float | None = None) -> Iterator[neo4j.Transaction]:
        """Commits when the block ends well."""
        with _translating(), self.session() as session, session.begin_transaction(timeout=timeout) as transaction:
            yield transaction

    def ask(self, statement: str, /, **parameters: Any) -> list[neo4j.Record]:
        """Run one statement in a transaction of its own, which takes one round trip."""
        for failures in range(1, _ATTEMPTS):
            with suppress(Conflict), _translating(), self.session() as session:
                return list(session.run(statement, parameters))
            time.sleep(backoff(failures, first=0.005, longest=1))
        raise ServerError("Neo4j answers a statement with one conflict after another")


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except (exceptions.GqlError, OSError) as error:
        raise translate(error) from None


def _connect(variables: Mapping[str, str], ca: Path | None) -> neo4j.Driver:
    uri, password = variables["NEO4J_URI"], variables.get("NEO4J_PASSWORD")
    if "@" in uri:
        raise GraphfeedError("NEO4J_URI cannot hold credentials; put them in NEO4J_USERNAME and NEO4J_PASSWORD")
    auth = (variables.get("NEO4J_USERNAME") or "neo4j", password) if password else None
    options: dict[str, Any] = {"auth": auth, "connection_timeout": 8, "telemetry_disabled": True}
    try:
        if ca:
            options["ssl_context"] = ssl.create_default_context(cafile=ca)
        # The driver takes its own authority only under a scheme that says nothing of encryption.
        driver = neo4j.GraphDatabase.driver(re.sub(r"\+s(sc)?://", "://", uri) if ca else uri, **options)
    except OSError:
        raise GraphfeedError(f"{ca}: not a readable PEM file; check NEO4J_CA or `neo4j.ca`") from None
    except (exceptions.ConfigurationError, ValueError):
        raise GraphfeedError("NEO4J_URI is not like neo4j://host:7687") from None
    try:
        with driver.session(database=variables.get("NEO4J_DATABASE") or None) as session:
            session.run("RETURN 1").consume()
    except (exceptions.GqlError, OSError, ValueError) as error:
        driver.close()
        if isinstance(error, exceptions.AuthError) and not password:
            servers.required("NEO4J_PASSWORD", variables)
        if isinstance(error, exceptions.Neo4jError):
            raise translate(error) from None
        if "CERTIFICATE_VERIFY_FAILED" in "".join(traceback.format_exception(error)):
            cure = "name its authority's PEM file in NEO4J_CA, and use a host name that it lists"
            raise GraphfeedError(f"the certificate of Neo4j at {uri} is not trusted; {cure}") from None
        raise Outage(f"cannot reach Neo4j at {uri}; check NEO4J_URI, and use neo4j+s:// if it needs TLS") from None
    return driver
