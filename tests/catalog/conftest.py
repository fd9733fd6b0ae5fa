import pytest

from tests.sources.http.mock_http import bench_fixture  # noqa: F401


@pytest.fixture(autouse=True)
def _files_are_whole(monkeypatch):
    """The tests replace each file at once, so a read need not wait for it to stop changing."""
    monkeypatch.setattr("graphfeed.sources.files.QUIET_SECONDS", 0)
