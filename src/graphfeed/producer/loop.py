"""Runs one producer: polls its source until asked to stop, and starts a new session after a Kafka outage."""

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
from graphfeed.producer.dead_letters import DeadLetters
from graphfeed.producer.session import PollOptions, Session
from graphfeed.records.batches import Source
from graphfeed.records.rows import RowReader
from graphfeed.sources.registry import open_source
from graphfeed.util.retry import retry_through_outages
from graphfeed.util.tally import Tally

log = logging.getLogger(__name__)

_TAKEOVER_SECONDS = 2


class ProducerLoop:
    def __init__(self, project: Project, name: str, stop: threading.Event, tally: Tally) -> None:
        self._project, self._name, self._stop, self._tally = project, name, stop, tally
        self._producer = project.producer(name)
        self._instance = uuid.uuid4().hex
        self._started = False

    def run(self, once: bool, options: PollOptions) -> None:
        self._once, self._options = once, options
        with closing(open_source(self._project, self._name, self._producer, self._stop)) as source, suppress(Stopped):
            cluster = Cluster(self._project)
            retry_through_outages(lambda: self._run_session(cluster, source), self._stop)

    def redrive(self) -> None:
        """Fences a running instance only if there is something to send, which means that it has an old definition."""
        cluster = Cluster(self._project)
        topics.ensure(cluster, [self._name])
        dead_letters = DeadLetters(cluster, self._name, RowReader(self._producer))
        if any(dead_letters.redrivable()):
            retry_through_outages(lambda: self._redrive(cluster), self._stop)
        if unsent := sum(each.values is None for each in dead_letters.read_open().values()):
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
        return Session(cluster, self._name, self._producer, self._instance, self._tally, self._stop)

    def _run_session(self, cluster: Cluster, source: Source) -> None:
        if self._started:
            self._raise_if_superseded(cluster)
        try:
            with self._session(cluster) as session:
                session.open()
                session.writer.flush()
                self._started = True
                self._poll_until_stopped(session, source)
        except CacheError as error:
            if self._once:
                raise
            raise Outage(str(error)) from None
        except Fenced:
            if not self._started:
                raise
            # Kafka also reports a timed-out transaction as fencing. A newer instance would soon store its id.
            time.sleep(_TAKEOVER_SECONDS)
            self._raise_if_superseded(cluster)
            raise Outage("a Kafka transaction timed out") from None
        finally:
            self._tally.ready = False

    def _raise_if_superseded(self, cluster: Cluster) -> None:
        topics.ensure(cluster, [self._name])
        # The wait is limited, because the open transaction may be one that only this producer can end.
        cluster.await_commits((topics.state_topic(self._project.name), 0))
        stored = read_state(cluster, stable=True).producers.get(self._name)
        if stored and stored.instance != self._instance:
            raise Fenced("fenced: a newer copy of this producer has started, so this one stops")

    def _poll_until_stopped(self, session: Session, source: Source) -> None:
        while not self._stop.is_set():
            next_poll_at = time.monotonic() + self._producer.every
            try:
                failure = session.poll(source, self._options)
                # The flags apply once. A parent that fails forever must not keep --allow-deletes in force.
                self._options = PollOptions()
                if failure:
                    raise failure
                self._tally.ready = True
            except Stopped:
                break
            except (SourceError, Flood, TooManyDeletes) as error:
                self._tally.ready = False
                session.fail(error)
                # Records that the guard has closed can wait, and later revocations must not wait with them.
                has_closed = isinstance(error, TooManyDeletes) and self._producer.delete_guard == "close"
                if self._once or not (isinstance(error, SourceError) or has_closed):
                    raise
                log.error("%s", error)
            except Exception as error:
                if not isinstance(error, Outage | Fenced | sqlite3.Error):
                    # Only graphfeed's own error messages are sure to hold no record value.
                    is_safe = isinstance(error, GraphfeedError)
                    summary = f"the producer failed with {type(error).__name__}; see its log"
                    session.report(error if is_safe else summary)
                raise
            if self._once:
                break
            while (left := next_poll_at - time.monotonic()) > 0 and not self._stop.wait(min(left, 0.5)):
                session.check()
        session.finish()
