"""The local stack, with servers of its own."""

import hashlib
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from graphfeed.devstack import jars
from graphfeed.devstack.local import Stack
from graphfeed.errors import GraphfeedError
from tests.cli.in_process import call
from tests.support import article


@pytest.fixture
def stack():
    made = Stack()
    yield made
    made.erase()


def servers_of(stack):
    tag = f"-Dgraphfeed.server={stack.folder}"
    return [each for each in psutil.process_iter(["cmdline"]) if tag in " ".join(each.info["cmdline"] or ())]


@pytest.mark.servers
def test_run_starts_it_on_loopback_and_its_data_survives_a_restart(offline, stack):
    offline.news().records([article(1)])
    assert "graphfeed stack up" in offline.command("consume", status=1).stderr
    assert "using the local stack" in offline.command("run", "--once").stderr
    running = servers_of(stack)
    listening = [each for server in running for each in server.net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}

    assert call(offline, "stack", "up").stdout.startswith("already running")
    assert servers_of(stack) == running
    variables = dict(line.split("=") for line in call(offline, "stack", "env").stdout.splitlines())
    assert set(variables) == {"KAFKA_BOOTSTRAP_SERVERS", "NEO4J_URI", "NEO4J_USERNAME", "NEO4J_PASSWORD"}
    assert stack.folder.stat().st_mode & 0o077 == 0

    call(offline, "stack", "down")
    assert servers_of(stack) == []
    assert "producer articles: 0 read" in offline.command("run", "--once").stdout
    assert call(offline, "query", "MATCH (a:Article) RETURN a.title").stdout.split("\n")[1] == "Title 1"


@pytest.mark.servers
def test_a_failed_start_leaves_no_process(stack):
    (stack.folder / "kafka").mkdir(parents=True)
    (stack.folder / "kafka" / "server.properties.extra").write_text("metric.reporters=no.such.Class")
    with pytest.raises(GraphfeedError, match=r"Kafka did not start.*server\.log"):
        stack.up()
    assert servers_of(stack) == []


def test_a_download_is_kept_only_if_it_matches_its_checksum(tmp_path, monkeypatch):
    (tmp_path / "a.jar").write_bytes(b"content")
    monkeypatch.setattr(jars.folders, "cache", lambda: Path(os.environ["GRAPHFEED_HOME"]))
    good, bad = (jars.Jar("a.jar", 7, hashlib.sha256(content).hexdigest()) for content in (b"content", b"other"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as mirror:
        threading.Thread(target=mirror.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("GRAPHFEED_MAVEN_URL", f"http://127.0.0.1:{mirror.server_port}")
        jars.download("test", [good])
        with pytest.raises(GraphfeedError, match="pinned SHA-256"):
            jars.download("test", [bad])
        mirror.shutdown()
    assert good.file.read_bytes() == b"content"
    assert not bad.file.exists()


def test_the_variables_name_only_the_servers_that_run(tmp_path, monkeypatch):
    stack, running = Stack(tmp_path), {"kafka"}
    stack.folder.mkdir()
    state = '{"format": 1, "password": "made-up", "kafka": {"ports": [1, 2]}, "neo4j": {"ports": [3]}}'
    (stack.folder / "stack.json").write_text(state)
    monkeypatch.setattr(stack, "process", lambda name: name in running)
    kafka = {"KAFKA_BOOTSTRAP_SERVERS": "127.0.0.1:1"}
    assert stack.variables() == kafka

    running.add("neo4j")
    neo4j = {"NEO4J_URI": "bolt://127.0.0.1:3", "NEO4J_USERNAME": "neo4j", "NEO4J_PASSWORD": "made-up"}
    assert stack.variables() == kafka | neo4j
