"""Stores a job's error in Kafka, where `status` finds it, and clears it once the job works again."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from graphfeed.config.project import Project
from graphfeed.errors import Crash, Fenced, GraphfeedError, SourceError, Stopped
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.job_errors import store_error
from graphfeed.runtime.jobs import Job
from graphfeed.util.retry import current_outage
from graphfeed.util.tally import Tally

_CHECK_SECONDS = 0.2
_REPEAT_SECONDS = 10.0
_LAST_WRITE_SECONDS = 5.0


@contextmanager
def monitored(
    project: Project, job: Job, stop: threading.Event, tally: Tally, previous_error: str | None = None
) -> Iterator[None]:
    """Watch the job that runs in the block. `previous_error` is stored first, since a killed process cannot do it."""
    if job.kind == "replay" or job.load_filter:
        # These run beside the consumer, and their outcome says nothing about it.
        yield
        return
    monitor = _Monitor(project, job, stop, tally, previous_error)
    monitor.start()
    try:
        yield
        monitor.succeeded = not stop.is_set()
    except Stopped, KeyboardInterrupt:
        raise
    except (Fenced, SourceError) as error:
        # A producer stores a failed read itself, with its cursor. A job that is fenced after it was ready has been
        # replaced by a newer one, so nothing is wrong. That leaves a consumer that is refused at its start.
        if job.kind == "consumer" and not monitor.was_ready:
            monitor.error = str(error)
        raise
    except BaseException as error:
        monitor.error = str(error if isinstance(error, GraphfeedError) else Crash.of(error))
        raise
    finally:
        monitor.ended.set()
        monitor.join(_LAST_WRITE_SECONDS)


def store_final_error(project: Project, job: Job, error: GraphfeedError) -> None:
    """Store the error of a job whose process was killed and will not be restarted."""
    with suppress(GraphfeedError), monitored(project, job, threading.Event(), Tally()):
        raise error


class _Monitor(threading.Thread):
    """Writes in its own thread, so that the job never waits for it. While Kafka is down, errors are only logged."""

    def __init__(self, project: Project, job: Job, stop: threading.Event, tally: Tally, previous_error: str | None):
        super().__init__(name="monitor", daemon=True)
        self._project, self._job, self._job_stop, self._tally = project, job, stop, tally
        self._previous_error = previous_error
        self._cleared = False
        self.ended = threading.Event()
        self.was_ready = False
        self.succeeded = False
        self.error: str | None = None

    def run(self) -> None:
        try:
            self._cluster = Cluster(self._project)
        except GraphfeedError:
            return  # The job fails in the same way, and reports it.
        if self._previous_error:
            self._store(self._previous_error)
        due = time.monotonic()
        while not self.ended.wait(_CHECK_SECONDS):
            if self._tally.ready:
                self.was_ready = True
                self._store(None)
            elif time.monotonic() > due and (cause := current_outage(self._job_stop)):
                # The error is stored repeatedly, since another worker of this consumer may clear it.
                self._store(f"stuck: {cause}")
                due = time.monotonic() + _REPEAT_SECONDS
        if self.error or self.succeeded:
            self._store(self.error)

    def _store(self, text: str | None) -> None:
        """None clears the stored error."""
        if text is None and self._cleared:
            return
        self._cleared = False
        with suppress(GraphfeedError):
            store_error(self._cluster, self._job.kind, self._job.name, text)
            self._cleared = text is None
