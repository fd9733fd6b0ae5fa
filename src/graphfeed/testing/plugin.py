"""The pytest plug-in. pytest loads it for every run, so it imports nothing heavy until a fixture is used."""

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from graphfeed.testing.sandbox import Sandbox
    from graphfeed.testing.servers import Servers


@pytest.fixture(scope="session")
def graphfeed_servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Servers]:
    """Kafka and Neo4j, started once for the whole run."""
    from graphfeed.testing.servers import start_servers

    with start_servers(tmp_path_factory.mktemp("graphfeed")) as servers:
        yield servers


@pytest.fixture
def sandbox(
    graphfeed_servers: Servers, monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Sandbox]:
    """Topics of the test's own and a clean graph. The environment names them, so commands use them too."""
    from graphfeed.testing.sandbox import Sandbox

    with closing(Sandbox(graphfeed_servers.variables)) as made:
        monkeypatch.setenv("GRAPHFEED_LEDGERS", str(tmp_path_factory.mktemp("ledgers")))
        for name, value in made.variables.items():
            monkeypatch.setenv(name, value)
        yield made
