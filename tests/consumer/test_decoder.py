"""A message that cannot be read becomes a reject, and never an error that would block its partition."""

from types import SimpleNamespace

import pytest
from confluent_kafka import Message

from graphfeed.consumer.decoder import MessageDecoder
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.kafka.envelope import FORMAT, HEADER, Envelope, Event, pack
from tests.support import ARTICLES

DELETE = pack(Envelope(FORMAT, Event.DELETE, 5, 0, None, "here"))
GOOD_KEY = b'["a", 1]'


@pytest.mark.parametrize(
    ("key", "envelope"),
    [(b"[" * 3999, DELETE), (b"\xff", DELETE), (GOOD_KEY, DELETE.replace(b"here", b"\xffere"))],
    ids=["deeply nested key", "key is not UTF-8", "place is not UTF-8"],
)
def test_an_unreadable_message_is_a_reject(offline, key, envelope):
    project = offline.news(ARTICLES.replace("key: id", "key: [id, year]")).project
    decoder = MessageDecoder(SimpleNamespace(project=project), ProjectMappings(project, "news"))
    bad = Message(topic=project.topic("articles"), key=key, headers=[(HEADER, envelope)])
    good = Message(topic=project.topic("articles"), key=GOOD_KEY, headers=[(HEADER, DELETE)])

    batch = decoder.decode([[bad, good]])
    assert [(message.key(), change) for message, change, _ in batch.rejects] == [(key, None)]
    assert [change.key for change in batch.changes] == [("a", 1)]
