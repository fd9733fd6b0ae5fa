"""The processes of the fault run, and what can happen to them."""

import math
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

from neo4j.exceptions import DriverError, Neo4jError

from graphfeed.errors import Outage
from graphfeed.kafka.cluster import Cluster
from tests.support import wait_for

SESSION_SECONDS = 2
ONCE_SECONDS = 120
"""How long `run --once` may take after its servers are back."""
PAGE_BYTES = 4096

ARTICLES, NOTES, CONSUMERS = 0, 1, (2, 3)


class Fleet:
    """Two producers and two consumers. Like an orchestrator, it starts again whatever has ended."""

    def __init__(self, site):
        self._site = site
        self._commands = [["produce", "articles"], ["produce", "notes"], ["consume"], ["consume"]]
        self.processes = [site.start(*command) for command in self._commands]
        self.crashes = []

    def restart_ended(self):
        for index, process in enumerate(self.processes):
            if process.poll() is not None:
                # Starting while a server is down is the one good reason to end by itself.
                if process.returncode != -signal.SIGKILL and "cannot reach" not in process.output():
                    self.crashes.append(process.output()[-2000:])
                self.processes[index] = self._site.start(*self._commands[index])

    def wait(self, seconds):
        for _ in range(int(seconds * 10)):
            time.sleep(0.1)
            self.restart_ended()

    def kill(self, *indexes):
        """They stay down until the next `wait`."""
        for index in indexes:
            self.processes[index].kill()
            self.processes[index].wait()


class Faults:
    """Each public method is one fault."""

    def __init__(self, site, stack, source, fleet, pick):
        self._site, self._stack, self._source, self._fleet, self._pick = site, stack, source, fleet, pick

    def kill_producer(self):
        self._fleet.kill(self._pick.choice([ARTICLES, ARTICLES, ARTICLES, NOTES]))

    def kill_consumer(self):
        self._fleet.kill(self._pick.choice(CONSUMERS))

    def freeze_consumer(self):
        process = self._fleet.processes[self._pick.choice(CONSUMERS)]
        process.send_signal(signal.SIGSTOP)
        self._fleet.wait(SESSION_SECONDS + 1.5)
        process.send_signal(signal.SIGCONT)

    def kill_kafka(self):
        self._restart("kafka")
        self._fleet.wait(5)

    def kill_neo4j(self):
        self._restart("neo4j")
        self._fleet.wait(5)

    def kill_both_servers_under_run_once(self):
        """The source holds its fourth page back until the servers have been killed, so the run cannot end before."""
        self._fleet.kill(ARTICLES, NOTES, *CONSUMERS)
        wait_for(lambda: self._members() == 0)
        self._source.pages_left = 3
        run = self._site.start("run", "--once", "--full")
        wait_for(lambda: run.poll() is not None or (self._source.pages_left <= 0 and self._members()))
        self._kill("kafka", "neo4j")
        self._source.pages_left = math.inf
        self._stack.up()
        with suppress(subprocess.TimeoutExpired):
            run.wait(ONCE_SECONDS)
        if run.returncode != 0:
            self._fleet.crashes.append(f"run --once has the status {run.returncode}\n{run.output()[-2000:]}")
            run.kill()

    def damage_cache(self):
        """Kill the producer of articles, and zero the middle page of its SQLite file."""
        self._wait_until(lambda: sum(file.stat().st_size for file in self._caches("*.sqlite*")) > 20 * PAGE_BYTES)
        self._fleet.kill(ARTICLES)
        for file in self._caches("*.sqlite"):
            # Otherwise the write-ahead log has a good copy of the page, and the damage would have no effect.
            with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(file)) as database:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            with file.open("r+b") as cache:
                cache.seek(file.stat().st_size // PAGE_BYTES // 2 * PAGE_BYTES)
                cache.write(bytes(PAGE_BYTES))

    def lose_topics(self):
        """Delete both producers' topics while everything runs. Records go on changing, and a loaded one is deleted."""
        project = self._site.project
        cluster, names = Cluster(project), [project.topic(name) for name in project.producers]
        self._wait_until(lambda: all(map(cluster.layout, names)) and self._is_loaded(self._source.notes[0]))
        for deleted in cluster.admin.delete_topics(names).values():
            deleted.result()
        self._source.replace_a_note()
        self._fleet.wait(3)

    def _wait_until(self, condition):
        def check():
            self._fleet.wait(0.3)
            with suppress(FileNotFoundError):  # A producer may remove a file at any moment.
                return condition()

        return wait_for(check, 180)

    def _is_loaded(self, note):
        with suppress(DriverError, Neo4jError, OSError):
            return bool(self._site.sandbox.query("MATCH (n:Note {id: $id}), (:Article) RETURN 1 LIMIT 1", id=note))
        return False

    def _caches(self, ending):
        return list(Path(os.environ["GRAPHFEED_LEDGERS"]).glob(f"*.articles.{ending}"))

    def _members(self):
        with suppress(Outage):
            return Cluster(self._site.project).members(self._site.project.group("news"))
        return None

    def _kill(self, *servers):
        for server in servers:
            self._stack.process(server).kill()
        wait_for(lambda: not any(map(self._stack.process, servers)))
        time.sleep(1)  # A killed JVM keeps its ports and file locks until its last thread has gone.

    def _restart(self, server):
        self._kill(server)
        self._stack.up()
