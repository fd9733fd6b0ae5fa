import signal
from contextlib import closing

import pytest

from tests.embedding.server import EmbeddingServer
from tests.support import DELETING, NEWS, TEAMS, Site

# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _own_folders(tmp_path_factory, monkeypatch):
    """No test touches the user's stack or servers."""
    monkeypatch.setenv("GRAPHFEED_HOME", str(tmp_path_factory.mktemp("home")))
    for name in ("KAFKA_BOOTSTRAP_SERVERS", "NEO4J_URI", "SCHEMA_REGISTRY_URL", "GRAPHFEED_NAME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def offline(tmp_path):
    """A project folder, with no servers."""
    return Site(tmp_path)


@pytest.fixture
def site(tmp_path, sandbox, monkeypatch):
    """A project folder, with real Kafka and real Neo4j. Its files appear whole, so nothing waits for them."""
    monkeypatch.setattr("graphfeed.sources.files.QUIET_SECONDS", 0)
    with closing(Site(tmp_path, sandbox)) as made:
        yield made


@pytest.fixture
def named(site, monkeypatch):
    """Makes project folders that keep the name in their graphfeed.yaml."""
    monkeypatch.delenv("GRAPHFEED_NAME")

    def make(name, consumer=NEWS, folder=None, settings=""):
        made = Site(site.folder / (folder or name), site.sandbox)
        made.name = f"{site.sandbox.name}-{name}"
        made.write("graphfeed.yaml", f"name: {made.name}\npartitions: 1\n{settings}")
        made.producer("teams", TEAMS)
        return made.news(DELETING, consumer)

    yield make
    site.delete_topics(f"{site.sandbox.name}-")


@pytest.fixture
def model():
    """A stand-in for an embeddings API."""
    with closing(EmbeddingServer()) as server:
        yield server


def pytest_collection_modifyitems(items):
    """`make test-fast` leaves out the tests that have the marker `servers`."""
    for item in items:
        if "graphfeed_servers" in item.fixturenames:
            item.add_marker("servers")
