import pytest


@pytest.fixture(autouse=True)
def _no_wait_for_files(monkeypatch):
    """The samples are written whole, so a read need not wait for them to stop changing."""
    monkeypatch.setattr("graphfeed.sources.files.QUIET_SECONDS", 0)
