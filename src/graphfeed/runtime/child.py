"""What runs in a job's process."""

import logging
import os
import signal
import threading
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

from graphfeed.config.project import Project
from graphfeed.errors import GraphfeedError, Stopped
from graphfeed.runtime.crash import Crash
from graphfeed.runtime.jobs import Job
from graphfeed.runtime.monitor import monitored
from graphfeed.runtime.problems import graph_problems
from graphfeed.runtime.tuning import preload
from graphfeed.util.tally import Tally

_REPORT_SECONDS = 0.2
_ORPHAN_SECONDS = 5


class _Reporter(logging.Handler):
    """Sends the parent log records, tallies and the final error, and takes its word that the producers are done."""

    def __init__(self, pipe: Connection, stop: threading.Event) -> None:
        super().__init__()
        self.tally, self.produced = Tally(), threading.Event()
        self._pipe, self._stop = pipe, stop

    def emit(self, record: logging.LogRecord) -> None:
        self.send(("log", record.levelno, record.getMessage()))

    def send(self, message: tuple[Any, ...]) -> None:
        assert self.lock is not None
        with self.lock, suppress(OSError):
            self._pipe.send(message)

    def begin(self) -> str | None:
        """Blocks until the parent starts the job, and returns the error of the job's previous process, if any.

        Raises Stopped if the parent has gone.
        """
        try:
            produced, previous_error = self._pipe.recv()
        except (EOFError, OSError):
            raise Stopped from None
        if produced:
            self.produced.set()
        threading.Thread(target=self._watch, name="reporter", daemon=True).start()
        return cast(str | None, previous_error)

    def _watch(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                if self._pipe.poll(_REPORT_SECONDS):
                    self._pipe.recv()
                    self.produced.set()
                self.send(("tally", self.tally.copy()))
        self._stop.set()
        threading.Event().wait(_ORPHAN_SECONDS)
        os._exit(1)


def _picklable(error: GraphfeedError) -> GraphfeedError:
    """The same text under the nearest plain class. The parent could not rebuild one that takes other arguments."""
    plain = next(kind for kind in type(error).__mro__ if kind.__module__ == GraphfeedError.__module__)
    return cast(GraphfeedError, plain(str(error)))


def work(
    folder: Path,
    variables: Mapping[str, str],
    job: Job,
    modules: list[str],
    pipe: Connection,
    inherited: list[Connection],
) -> None:
    """Import `modules`, wait for the parent's word, and run the job."""
    # While a fork holds the parent's end of a pipe open, the parent's death goes unnoticed.
    for end in inherited:
        end.close()
    stop = threading.Event()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    reporter = _Reporter(pipe, stop)
    logger = logging.getLogger("graphfeed")
    logger.handlers, logger.propagate = [reporter], False
    logger.setLevel(logging.INFO)
    failure: BaseException | None = None
    try:
        preload(modules)
        project = Project.load(folder, variables)
        previous_error = reporter.begin()
        with monitored(project, job, stop, reporter.tally, previous_error):
            job.perform(project, stop, reporter.tally, reporter.produced.is_set)
        reporter.send(("problems", graph_problems(project, job, stop)))
    except Stopped:
        pass
    except GraphfeedError as error:
        failure = _picklable(error)
    except BaseException as error:
        failure = Crash.of(error)
    reporter.send(("end", reporter.tally, failure))
    # A source's thread may still be waiting for a reply that nobody needs.
    os._exit(0)
