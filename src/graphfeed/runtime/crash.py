"""Errors that nothing expected, in a form that is fit for a log."""

import traceback

from graphfeed.errors import GraphfeedError


class Crash(GraphfeedError):
    """An error that nothing expected."""

    @classmethod
    def of(cls, error: BaseException) -> "Crash":
        """The error's own text may hold a record's values, so only its kind and its frames are kept."""
        if isinstance(error, OSError) and error.strerror:
            return cls(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
        frames = "".join(traceback.format_tb(error.__traceback__))
        if isinstance(error, SystemExit):
            return cls(f"the project's code called sys.exit(); raise an exception instead\n{frames.rstrip()}")
        return cls(f"unexpected {type(error).__name__}; please report it with these lines\n{frames.rstrip()}")
