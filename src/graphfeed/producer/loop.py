"""Runs one producer: polls until told to stop, and waits out Kafka's outages."""

import logging
import sqlite3
import threading
import time
import uuid
from contextlib import closing, suppress

from graphfeed.config.project import Project
from graphfeed.errors import Fenced, Flood, GraphfeedError, Outage, SourceError, Stopped, TooManyDeletes
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.state import read_state
from graphfeed.producer.cache_files import CacheError
from graphfeed.producer.dead_letters import Rejects
from graphfeed.producer.session import PollOptions, Session
from graphfeed.records.batches import Source
from graphfeed.records.rows import RowReader
from graphfeed.sources.registry import open_source
from graphfeed.util.retry import retry_through_outages
from graphfeed.util.tally import Tally

log = logging.getLogger(__name__)

_TAKEOVER_SECONDS = 2


class ProducerLoop:
    def __init__(
        self,
        project: Project,
        name: str,
        stop: threading.Event,
        tally: Tally,
        *,
        once: bool = False,
        options: PollOptions | None = None,
    ) -> None:
        self._project, self._name, self._stop, self._tally = project, name, stop, tally
        self._once, self._options = once, options or PollOptions()
        self._producer = project.producer(name)
        self._copy = uuid.uuid4().hex
        self._started = False

    def run(self) -> None:
        with closing(open_source(self._project, self._name, self._producer, self._stop)) as source, suppress(Stopped):
            cluster = Cluster(self._project)
            retry_through_outages(lambda: self._hold(cluster, source), self._stop)

    def redrive(self) -> None:
        """Takes over from a running copy only if there is something to send, which means that copy is outdated."""
        cluster = Cluster(self._project)
        topics.ensure(cluster, [self._name])
        rejects = Rejects(cluster, self._name, RowReader(self._producer))
        if any(rejects.mended()):
            retry_through_outages(lambda: self._redrive(cluster), self._stop)
        if unsent := sum(letter.values is None for letter in rejects.letters().values()):
            log.warning(
                "producer %s: a redrive cannot send %s of the dead letters, which need another read of the source; "
                "`graphfeed dlq list` gives the fix for each, such as --accept-older for a lower version",
                self._name,
                f"{unsent:,}",
            )

    def _redrive(self, cluster: Cluster) -> None:
        with self._session(cluster) as session:
            session.open()
            session.redrive()

    def _session(self, cluster: Cluster) -> Session:
        return Session(cluster, self._name, self._producer, self._copy, self._tally, self._stop)

    def _hold(self, cluster: Cluster, source: Source) -> None:
        if self._started:
            self._yield_to_newer(cluster)
        try:
            with self._session(cluster) as session:
                session.open()
                session.outbox.drain()
                self._started = True
                self._poll_on(session, source)
        except CacheError as error:
            if self._once:
                raise
            raise Outage(str(error)) from None
        except Fenced:
            if not self._started:
                raise
            # Kafka gives the same answer when a transaction has timed out. A newer copy soon stores its name.
            time.sleep(_TAKEOVER_SECONDS)
            self._yield_to_newer(cluster)
            raise Outage("a Kafka transaction timed out") from None
        finally:
            self._tally.ready = False

    def _yield_to_newer(self, cluster: Cluster) -> None:
        topics.ensure(cluster, [self._name])
        # Waiting for the topic's very end could mean waiting for a transaction that only this producer can end.
        cluster.await_commits((topics.state_topic(self._project.name), 0))
        stored = read_state(cluster, stable=True).producers.get(self._name)
        if stored and stored.copy != self._copy:
            raise Fenced("fenced: a newer copy of this producer has started, so this one stops")

    def _poll_on(self, session: Session, source: Source) -> None:
        while not self._stop.is_set():
            due = time.monotonic() + self._producer.every
            try:
                failure = session.poll(source, self._options)
                # A parent can fail for good, and must not keep --allow-deletes in force.
                self._options = PollOptions()
                if failure:
                    raise failure
                self._tally.ready = True
            except Stopped:
                break
            except (SourceError, Flood, TooManyDeletes) as error:
                self._tally.ready = False
                session.fail(error)
                if self._once or not isinstance(error, SourceError):
                    raise
                log.error("%s", error)
            except Exception as error:
                if not isinstance(error, Outage | Fenced | sqlite3.Error):
                    # Only our own errors' texts are sure to hold no record value.
                    own = isinstance(error, GraphfeedError)
                    session.report(error if own else f"the producer failed with {type(error).__name__}; see its log")
                raise
            if self._once:
                break
            while (left := due - time.monotonic()) > 0 and not self._stop.wait(min(left, 0.5)):
                session.check()
        session.finish()
