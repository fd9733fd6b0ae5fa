from collections import Counter
from types import SimpleNamespace

import pytest

from graphfeed.cli.main import main
from graphfeed.config.project import Project
from graphfeed.ops.preview.preview_graph import preview_graph
from tests.sources.http.mock_http import bench_fixture  # noqa: F401


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs `graphfeed` in this process, in an empty folder. Gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def cli(*arguments, status=0):
        found, printed = main(list(map(str, arguments))), "".join(capsys.readouterr())
        assert found == status, printed
        assert "unexpected" not in printed, printed
        return printed

    return cli


@pytest.fixture
def drafted(tmp_path, cli):
    """Runs `init`, and gives the one producer with the graph that it makes."""

    def drafted(source, *options):
        printed, project = cli("init", source, *options), Project.load(tmp_path)
        found = preview_graph(project, list(project.consumers), 1000)
        assert not found.rejects
        (definition,) = project.producers.values()
        edges = Counter(kind for _, kind, *_ in found.edges)
        return SimpleNamespace(printed=printed, producer=definition.data, labels=found.labels(), edges=edges)

    return drafted
