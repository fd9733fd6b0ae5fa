"""Which errors are retried, and for how long."""

import threading
from unittest.mock import Mock

import pytest

from graphfeed.errors import Outage, ServerError, Stopped, Stuck
from graphfeed.util import retry


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(retry, "backoff", lambda failures: 0.001)
    monkeypatch.setattr(retry, "SERVER_ERROR_SECONDS", 0)


def test_an_outage_is_retried_without_limit():
    work = Mock(side_effect=[Outage("down")] * 10 + ["done"])
    assert retry.retry_through_outages(work, threading.Event()) == "done"


def test_a_server_error_is_retried_only_for_a_while():
    with pytest.raises(Stuck, match="unknown error, and has done so"):
        retry.retry_through_outages(Mock(side_effect=ServerError("unknown error")), threading.Event())


def test_any_of_the_events_stops_the_retries():
    other = threading.Event()
    other.set()
    with pytest.raises(Stopped):
        retry.retry_through_outages(Mock(side_effect=Outage("down")), threading.Event(), other)
