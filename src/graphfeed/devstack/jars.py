"""Downloads the servers' jars, as pinned by the lock files beside this one."""

import hashlib
import logging
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import httpx
from filelock import FileLock
from jgo.constants import MAVEN_CENTRAL_URL
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

from graphfeed.errors import GraphfeedError
from graphfeed.util import folders
from graphfeed.util.retry import backoff

log = logging.getLogger(__name__)

_TRIES = 4


class Jar(NamedTuple):
    path: str
    size: int
    sha256: str

    @property
    def file(self) -> Path:
        return folders.cache() / "jars" / self.sha256[:16] / self.path.rpartition("/")[2]

    def is_cached(self) -> bool:
        return self.file.exists() and hashlib.sha256(self.file.read_bytes()).hexdigest() == self.sha256


def classpath(server: str) -> str:
    """The server's class path, after downloading the jars that are not in the cache."""
    lines = files("graphfeed.devstack").joinpath(f"{server}.lock").read_text().splitlines()
    jars = [Jar(path, int(size), sha256) for path, size, sha256 in map(str.split, lines)]
    download(server, jars)
    return os.pathsep.join(str(jar.file) for jar in jars)


def download(server: str, jars: list[Jar]) -> None:
    with FileLock(folders.cache() / f"{server}.lock"):
        missing = [jar for jar in jars if not jar.is_cached()]
        if not missing:
            return
        total = sum(jar.size for jar in missing)
        log.info("downloading %s: %d jars, %d MB", server, len(missing), total // 1_000_000)
        # jgo is a dependency only for this constant, so that the address of Maven Central is not hard-coded here.
        repository = os.environ.get("GRAPHFEED_MAVEN_URL") or MAVEN_CENTRAL_URL
        columns = (server, BarColumn(), DownloadColumn(), TransferSpeedColumn())
        with (
            Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar,
            httpx.Client(base_url=repository, follow_redirects=True, timeout=60) as client,
            ThreadPoolExecutor(8) as pool,
        ):
            task = bar.add_task(server, total=total)
            # Reading the results raises the first error, and cancels the downloads that have not begun.
            list(pool.map(lambda jar: _fetch(client, jar, lambda size: bar.advance(task, size)), missing))


def _fetch(client: httpx.Client, jar: Jar, advance: Callable[[int], None]) -> None:
    for attempt in range(1, _TRIES + 1):
        content = bytearray()
        try:
            with client.stream("GET", jar.path) as response:
                for chunk in response.raise_for_status().iter_bytes():
                    content += chunk
                    advance(len(chunk))
            break
        except httpx.HTTPError as error:
            advance(-len(content))
            status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
            if attempt == _TRIES or status in (401, 403, 404):
                hint = "check the network, or name a mirror of Maven Central in GRAPHFEED_MAVEN_URL"
                raise GraphfeedError(f"cannot download {jar.path}: {status or type(error).__name__}; {hint}") from None
            time.sleep(backoff(attempt, first=1))
    if hashlib.sha256(content).hexdigest() != jar.sha256:
        raise GraphfeedError(f"{jar.path}: the download does not match its pinned SHA-256, and was thrown away")
    jar.file.parent.mkdir(parents=True, exist_ok=True)
    partial = jar.file.with_suffix(".part")
    partial.write_bytes(content)
    partial.replace(jar.file)
