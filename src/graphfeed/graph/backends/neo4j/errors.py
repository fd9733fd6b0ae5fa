"""Says what each of the driver's errors means for a batch."""

import re

from neo4j import exceptions

from graphfeed.errors import BadRecord, GraphfeedError, Outage, ServerError
from graphfeed.graph.model.protocols import Conflict


class TimedOut(Outage):
    """The transaction took longer than it was given."""


class OutOfMemory(BadRecord):
    """The server ran out of transaction memory."""


class Violation(BadRecord):
    """A write broke a constraint."""

    def __init__(self, message: str) -> None:
        found = re.search(r"with label (`.*?`) and propert\w+ (`.*?`)", message)
        rule = f"another {found[1]} node has the same {found[2]}" if found else "the record breaks a constraint"
        super().__init__(f"{rule}; the constraint is not this mapping's, so see SHOW CONSTRAINTS")
        self._message = message

    def concerns(self, label: str, name: str) -> bool:
        return f"`{label}` and propert" in self._message and f"`{name}` = " in self._message


class SchemaError(GraphfeedError):
    """Neo4j cannot create a constraint or an index. `title` is the last part of its error code."""

    def __init__(self, title: str) -> None:
        super().__init__(f"Neo4j refused a constraint or an index ({title}); see SHOW INDEXES")
        self.title = title


_CONFLICTS = ("DeadlockDetected", "EntityNotFound", "Outdated", "ConstraintsChanged")
_TIMEOUTS = ("TransactionTimedOut", "TransactionTimedOutClientConfiguration", "LockClientStopped", "Terminated")
_TRANSIENT = (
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
    if "OutOfMemory" in title or title == "TransactionMemoryLimit":
        return OutOfMemory(f"Neo4j cannot store the record ({title})")
    if title in _BAD_VALUES:
        return BadRecord(f"Neo4j cannot store the record ({title})")
    if title.endswith("AlreadyExists") or title == "ConstraintCreationFailed":
        return SchemaError(title)
    if isinstance(error, exceptions.AuthError) or title == "AuthenticationRateLimit":
        return GraphfeedError("Neo4j refused the login; check NEO4J_USERNAME and NEO4J_PASSWORD")
    if title == "DatabaseNotFound":
        return GraphfeedError("Neo4j has no such database; check NEO4J_DATABASE")
    if title in _TRANSIENT:
        return Outage(f"Neo4j cannot answer now ({code})")
    if not isinstance(error, exceptions.ClientError):
        return ServerError(f"Neo4j answers with the error {code}")
    if title == "TransactionHookFailed":
        return GraphfeedError(f"Neo4j refused a commit ({code}); check the database's triggers and its size limit")
    return GraphfeedError(f"Neo4j refused a statement ({code}); check that the user may write and create indexes")
