"""Every error that graphfeed raises on purpose. A message names the place, the cause and the cure."""


class GraphfeedError(Exception):
    """The work failed. The text is fit for a log: it holds no secret and no record value."""

    exit_status = 1


class ProjectError(GraphfeedError):
    """Wrong usage, or a mistake in the project's files."""

    exit_status = 2


class UnsetVariable(ProjectError):
    """A definition names a variable that has no value."""


class SourceError(GraphfeedError):
    """A read of a source broke. The cursor stays, nothing is deleted, and the next poll tries again."""


class TooManyDeletes(GraphfeedError):
    """A read would delete so much that it is more likely broken than right."""


class Outage(GraphfeedError):
    """A server cannot answer now. The same work may be tried again."""


class ServerError(Outage):
    """A server answered with an error that is not known to pass. It is tried again, but only for a limited time."""


class Stuck(GraphfeedError):
    """A job cannot go on: a server keeps giving the same error, or a Python mapping does not return."""


class BadRecord(GraphfeedError):
    """One record can never be stored as it is. It becomes a dead letter."""

    detail: str = ""
    """More about the cause, in words that may quote the record. It goes into the dead letter, and never into a log."""

    def __init__(self, *args: object, detail: str = "") -> None:
        super().__init__(*args)
        self.detail = detail


class Flood(GraphfeedError):
    """So many records were rejected that the definition is the likely fault."""


class Fenced(GraphfeedError):
    """A newer copy of this producer, or a newer mapping, has taken over."""


class Behind(GraphfeedError):
    """The graph lacks what was loaded before: it was emptied, or restored from a backup."""


class Rebuilding(GraphfeedError):
    """The graph shows history until it has caught up with its topics."""


class StateError(GraphfeedError):
    """A connector's stage was called out of order, or after it was closed."""


class Stopped(Exception):
    """A wait was cut short because the process was asked to stop."""
