"""Every error that graphfeed raises on purpose. A message names the place, the cause and the fix."""

import traceback


class GraphfeedError(Exception):
    """The work failed. The message is safe to log: it contains no secret and no record value."""

    exit_status = 1


class ProjectError(GraphfeedError):
    """Wrong usage, or an error in the project's files."""

    exit_status = 2


class UnsetVariable(ProjectError):
    """A definition names a variable that has no value."""


class SourceError(GraphfeedError):
    """A read of a source failed. The cursor stays, nothing is deleted, and the next poll tries again."""


class TooManyDeletes(GraphfeedError):
    """A read would delete so much that it is more likely broken than right."""


class Outage(GraphfeedError):
    """A server cannot answer now. The same work may be tried again."""


class ServerError(Outage):
    """A server answered with an error that is not known to be transient. It is retried, but only for a limited time."""


class Stuck(GraphfeedError):
    """A job cannot go on: a server keeps giving the same error, or a Python mapping does not return."""


class BadRecord(GraphfeedError):
    """One record can never be stored as it is. It becomes a dead letter."""

    detail: str = ""
    """More about the cause. It may quote the record, so it goes into the dead letter and never into a log."""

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
    """The graph is being reloaded from its topics, and shows outdated data until it has caught up."""


class StateError(GraphfeedError):
    """A connector's stage was called out of order, or after it was closed."""


class Crash(GraphfeedError):
    """An unexpected exception, or the death of a job's process."""

    @classmethod
    def of(cls, error: BaseException) -> Crash:
        """The exception's message may contain a record's values, so only its type and its traceback are kept."""
        if isinstance(error, OSError) and error.strerror:
            return cls(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
        frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        if isinstance(error, SystemExit):
            return cls(f"the project's code called sys.exit(); raise an exception instead\n{frames}")
        return cls(f"unexpected {type(error).__name__}; please report it with these lines\n{frames}")


class Stopped(Exception):
    """A wait was cut short because the process was asked to stop."""
