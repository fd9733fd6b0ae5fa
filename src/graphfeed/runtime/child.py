"""The code that runs in a supervised job's process. `Supervisor._receive` handles the messages that it sends."""

import logging
import os
import signal
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from graphfeed.config.project import Project
from graphfeed.errors import Crash, GraphfeedError, Stopped
from graphfeed.runtime.jobs import Job
from graphfeed.runtime.monitor import monitored
from graphfeed.util.tally import Tally

_REPORT_SECONDS = 0.2
_ORPHAN_SECONDS = 5


def run_job(folder: Path, variables: dict[str, str], job: Job, pipe: Connection, inherited: list[Connection]) -> None:
    """Wait for the parent's signal to start, run the job, and report how it ended."""
    # While a fork holds the parent's end of a pipe open, the parent's death goes unnoticed.
    for end in inherited:
        end.close()
    stop = threading.Event()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets Ctrl-C too, and then sends SIGTERM.
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    parent = _Parent(pipe, stop)
    logger = logging.getLogger("graphfeed")
    logger.handlers, logger.propagate = [parent], False
    logger.setLevel(logging.INFO)
    failure: GraphfeedError | None = None
    try:
        project = Project.load(folder, variables)
        previous_error = parent.wait_for_start()
        with monitored(project, job, stop, parent.tally, previous_error):
            job.perform(project, stop, parent.tally, parent.producers_done.is_set)
        parent.send("problems", job.graph_problems(project, stop))
    except Stopped:
        pass
    except GraphfeedError as error:
        # The parent could not unpickle a subclass that takes other arguments, so it gets the nearest class of ours.
        ours = next(base for base in type(error).__mro__ if base.__module__ == GraphfeedError.__module__)
        failure = ours(str(error))
    except BaseException as error:
        failure = Crash.of(error)
    parent.send("end", parent.tally, failure)
    # A normal exit would wait for a source's thread, which may still be waiting for a response that nobody needs.
    os._exit(0)


class _Parent(logging.Handler):
    """The pipe to the parent. Log records and tallies go up it, and the news that the producers are done comes down."""

    def __init__(self, pipe: Connection, stop: threading.Event) -> None:
        super().__init__()
        self.tally, self.producers_done = Tally(), threading.Event()
        self._pipe, self._stop, self._sending = pipe, stop, threading.RLock()

    def emit(self, record: logging.LogRecord) -> None:
        self.send("log", record.levelno, record.getMessage())

    def send(self, *message: object) -> None:
        with self._sending, suppress(OSError):
            self._pipe.send(message)

    def wait_for_start(self) -> str | None:
        """Returns the error that ended the job's previous process, if any. Raises Stopped if the parent has gone."""
        try:
            start: tuple[bool, str | None] = self._pipe.recv()
        except EOFError, OSError:
            raise Stopped from None
        producers_done, previous_error = start
        if producers_done:
            self.producers_done.set()
        threading.Thread(target=self._report_until_orphaned, name="reporter", daemon=True).start()
        return previous_error

    def _report_until_orphaned(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                if self._pipe.poll(_REPORT_SECONDS):
                    self._pipe.recv()
                    self.producers_done.set()
                self.send("tally", self.tally.copy())
        # The parent has died. The job gets a moment to finish its batch, and then this process ends too.
        self._stop.set()
        time.sleep(_ORPHAN_SECONDS)
        os._exit(1)
