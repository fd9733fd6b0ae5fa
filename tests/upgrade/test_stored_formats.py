"""Samples of each stored format at version 1. They are never edited: what users have stored must keep opening."""

import msgspec
import pytest

from graphfeed.config.project import Project
from graphfeed.devstack.local import Stack
from graphfeed.dlq.dead_letters import DeadLetter
from graphfeed.errors import GraphfeedError
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.names import node_name, signature
from graphfeed.graph.model.provenance import Provenance, RecordState, read_provenance
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.graph.model.values import value_hash
from graphfeed.kafka.envelope import Envelope, Event, unpack
from graphfeed.kafka.state import ProducerState
from tests.support import ROOT

ENVELOPE = b"\x97\x01\x02\x05\x06\x07\xa7a.xml:3\xc3"
ELEMENTS = {
    "r0bVxzwi": '{"shape":"Owner","project":"news","producer":"articles","kind":["Article",[["id",""]]],"has_node":true}',
    "F-gPt_76": '{"shape":"NodeShape","kind":["Article",[["id",""]]],"columns":[["at","timestamp"]],"labels":[]}',
    "Ph1GLI4g": '{"shape":"GiftShape","kind":["User",[["login",""]]],"columns":[["name",""]]}',
    "KoSxBmvZ": '{"shape":"EdgeShape","type":"CAN_READ","source":["User",[["login",""]]],"target":["Article",[["id",""]]],"home":"target","columns":[],"reverse":null}',
}


def test_an_envelope():
    assert unpack([("graphfeed", ENVELOPE)]) == Envelope(1, Event.REJECT, 5, 6, 7, "a.xml:3", True)
    with pytest.raises(GraphfeedError, match="newer graphfeed"):
        unpack([("graphfeed", ENVELOPE.replace(b"\x01", b"\x03", 1))])


def test_schema_elements_and_the_names_made_from_them():
    schemas = SchemaTable()
    assert [schemas.add_stored(text).id for text in ELEMENTS.values()] == list(ELEMENTS)
    node_type = schemas.record_type("r0bVxzwi").node_type
    assert node_name(node_type, "é") == 'lSfoN388 "é"'
    assert (signature(node_type, "7"), value_hash("Ann")) == ("6180fd01c497b36e", 17558940648629)


def test_a_provenance():
    stored = (
        '{"r":{"o":[5,2,9,"s",{"e":["kim"]},{"o":[6,3]},"m"]},"p":{"a s":"s"},"o":["a"],"g":{"n":["a",1]},"f":true}'
    )
    state = RecordState(
        sequence=5, version=2, digest=9, element="s", parts={"e": ["kim"]}, quarantine={"o": (6, 3)}, mapping="m"
    )
    assert read_provenance(stored) == Provenance({"o": state}, {"a s": "s"}, setters={"n": ("a", 1)}, foreign=True)


def test_a_consumers_state():
    stored = '{"format":1,"current":"b","replaced":["a"],"replayed":"","restricted":["Article"],"uses":{"s":"a"}}'
    assert ConsumerState.read(stored).outdated() == ["s"]
    with pytest.raises(GraphfeedError, match="newer graphfeed"):
        ConsumerState.read('{"format":3}')


def test_a_cursor_and_a_letter():
    state = '{"format":1,"copy":"c","topic_id":"t","definition":"d","stamp":5,"refused_among":2,"polled_at":1.5}'
    assert msgspec.json.decode(state, type=ProducerState) == ProducerState(1, "c", "t", "d", None, 5, 2, 1.5)
    letter = '{"format":1,"side":"consumer","name":"n","producer":"p","key":"7","place":"a","reason":"r","message":["t",0,4]}'
    assert msgspec.json.decode(letter, type=DeadLetter).message == ("t", 0, 4)


def test_the_fingerprints_of_mappings():
    """If one of these changed, every user of such a mapping would need a replay."""
    project = Project.load(ROOT, dict.fromkeys(["NEWS_API", "CATALOG_DIR", "OSI_FILES", "DBLP_FILE"], "unused"))
    compiled = {name: ProjectMappings(project, name) for name in ("news", "catalog", "osi", "dblp")}
    assert {name: [each.layout.fingerprint, *each.hashes.values()] for name, each in compiled.items()} == {
        "news": ["zsswZA0G0wU", "I0Ts9L", "xzJLCP"],
        "catalog": ["MlLGkZ0VFpc", "ZS0J_q"],
        "osi": ["pvNtuoA1SMI"],
        "dblp": ["aoA4jHk4ieA", "05ELZP"],
    }


def test_a_newer_stack_is_refused(tmp_path):
    (tmp_path / "stack").mkdir()
    (tmp_path / "stack/stack.json").write_text('{"format": 1, "password": "p", "kafka": {"ports": [1, 2]}}')
    assert Stack(tmp_path).variables() == {}
    (tmp_path / "stack/stack.json").write_text('{"format": 2}')
    with pytest.raises(GraphfeedError, match="newer graphfeed"):
        Stack(tmp_path).variables()
