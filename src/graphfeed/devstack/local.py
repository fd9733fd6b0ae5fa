"""Starts, finds and stops the local servers. They outlive the process that started them."""

import contextlib
import json
import logging
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from graphfeed.devstack.recipes import HOST, RECIPES, cause_in
from graphfeed.errors import GraphfeedError
from graphfeed.util import folders

log = logging.getLogger(__name__)

FORMAT = 1
_START_SECONDS = 300
_STOP_SECONDS = 60


class Stack:
    """The servers whose data is in one folder."""

    def __init__(self, home: str | Path | None = None) -> None:
        self.folder = Path(home or folders.home()).expanduser().resolve() / "stack"
        self._file = self.folder / "stack.json"

    def up(self, servers: Iterable[str] = RECIPES) -> list[str]:
        """Start those of `servers` that are not running, and return their names. If one fails, stop them again."""
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(self.folder / "lock"):
            started = [name for name in servers if not self.process(name)]
            try:
                for name in started:
                    self._launch(name)
                for name in servers:
                    self._wait_until_ready(name)
            except BaseException:
                self._stop(started, grace_seconds=5)
                raise
        return started

    def down(self, servers: Iterable[str] = RECIPES) -> list[str]:
        """Stop those of `servers` that are running, and return their names. Their data stays."""
        if not self._file.exists():
            return []
        with FileLock(self.folder / "lock"):
            return self._stop(servers, _STOP_SECONDS)

    def erase(self) -> None:
        """Stop the servers at once, and delete their data."""
        if self._file.exists():
            self._stop(RECIPES, grace_seconds=0)
            shutil.rmtree(self.folder)

    def variables(self) -> dict[str, str]:
        """The environment variables that name the running servers."""
        state, found = self._load(), {}
        if self.process("kafka"):
            found["KAFKA_BOOTSTRAP_SERVERS"] = f"{HOST}:{state['kafka']['ports'][0]}"
        if self.process("neo4j"):
            found["NEO4J_URI"] = f"bolt://{HOST}:{state['neo4j']['ports'][0]}"
            found |= {"NEO4J_USERNAME": "neo4j", "NEO4J_PASSWORD": state["password"]}
        return found

    def process(self, name: str) -> psutil.Process | None:
        """The server's process. A process id can be reused, so its command line must name this stack too."""
        with contextlib.suppress(KeyError, psutil.Error):
            process = psutil.Process(self._load()[name]["pid"])
            if self._tag(name) in process.cmdline():
                return process
        return None

    def _tag(self, name: str) -> str:
        return f"-Dgraphfeed.server={self.folder / name}"

    def _load(self) -> dict[str, Any]:
        if not self._file.exists():
            return {"format": FORMAT, "password": secrets.token_hex(16)}
        state: dict[str, Any] = json.loads(self._file.read_text())
        if state["format"] > FORMAT:
            raise GraphfeedError(f"{self._file} was written by a newer graphfeed; upgrade graphfeed")
        return state

    def _save(self, state: dict[str, Any]) -> None:
        partial = self._file.with_suffix(".part")
        partial.touch(mode=0o600)
        partial.write_text(json.dumps(state))
        partial.replace(self._file)

    def _launch(self, name: str) -> None:
        recipe, folder, state = RECIPES[name], self.folder / name, self._load()
        folder.mkdir(exist_ok=True)
        ports = _free_ports(state.get(name, {}).get("ports") or [0] * recipe.ports)
        self._save(state | {name: {"ports": ports}})
        java, *arguments = recipe.prepare(folder, ports, state["password"])
        log.info("starting the local %s on port %d", recipe.title, ports[0])
        with (folder / "server.log").open("wb") as output:
            process = subprocess.Popen(
                [java, self._tag(name), *arguments],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self._save(state | {name: {"ports": ports, "pid": process.pid}})
        process.returncode = 0  # Otherwise Popen warns that the server is still running when it is garbage-collected.

    def _wait_until_ready(self, name: str) -> None:
        recipe, output = RECIPES[name], self.folder / name / "server.log"
        deadline = time.monotonic() + _START_SECONDS
        while recipe.ready not in output.read_text(errors="replace"):
            time.sleep(0.1)
            if not self.process(name) or time.monotonic() > deadline:
                cause = cause_in(output.read_text(errors="replace"))
                raise GraphfeedError(f"the local {recipe.title} did not start: {cause}; see {output}")

    def _stop(self, servers: Iterable[str], grace_seconds: float) -> list[str]:
        """Send SIGTERM, and SIGKILL to the servers that still run after `grace_seconds`."""
        running = {name: process for name in servers if (process := self.process(name))}
        for end, seconds in ((psutil.Process.terminate, grace_seconds), (psutil.Process.kill, _STOP_SECONDS)):
            for name in filter(self.process, running):
                with contextlib.suppress(psutil.NoSuchProcess):
                    end(running[name])
            deadline = time.monotonic() + seconds
            while any(map(_alive, running.values())) and time.monotonic() < deadline:
                time.sleep(0.05)
        return list(running)


def _alive(process: psutil.Process) -> bool:
    """A Java process holds its files and ports until its last thread has gone."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False


def _free_ports(wanted: list[int]) -> list[int]:
    """Keep each wanted port if it is free, so that addresses survive a restart. Otherwise take any free port."""
    with contextlib.ExitStack() as listeners:
        ports = []
        for port in wanted:
            try:
                listener = socket.create_server((HOST, port))
            except OSError:
                listener = socket.create_server((HOST, 0))
            ports.append(listeners.enter_context(listener).getsockname()[1])
        return ports
