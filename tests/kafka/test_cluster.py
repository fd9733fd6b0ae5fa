"""How a Cluster handles the answers of a restarting broker."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from confluent_kafka import OFFSET_INVALID

from graphfeed.errors import Outage
from graphfeed.kafka.cluster import Cluster


def test_an_invalid_offset_is_an_outage_and_never_an_end():
    cluster, answer = Cluster.__new__(Cluster), Future()
    answer.set_result(SimpleNamespace(offset=OFFSET_INVALID))
    cluster.admin = SimpleNamespace(list_offsets=lambda request, **_: dict.fromkeys(request, answer))
    cluster.admin.describe_topics = lambda *_, **__: {}
    with pytest.raises(Outage):
        cluster.ends([("topic", 0)])
