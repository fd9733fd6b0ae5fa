"""The stages, on real Kafka and real Neo4j."""

import logging
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import pytest

from graphfeed import Connector, Fenced, FormatConnectorProtocol, Project, ProjectError, SourceError, StateError
from graphfeed.kafka.cluster import Cluster
from graphfeed.ops.dead_letters import open_dead_letters
from graphfeed.testing import check_connector
from tests.support import article


def read_notes(notes):
    yield from notes


def map_note(note, graph):
    graph.node.set(text=note["text"], embedding=[1, 0.5], length=1 / len(note["text"]))
    if note["text"].startswith("urgent"):
        graph.node.label("Urgent")
    for word in note["text"].split():
        child = graph.child("Word", id=f"{note['id']} {word}").label("Text").set(days=[note["at"].date()])
        graph.link(graph.node, "HAS", child, {"at": note["at"]})
        graph.link(child, "IS", graph.shared("Term", name=word).set(letters=len(word)))
    graph.grant(users=note["reader"])


def note(id, text, reader="kim"):
    return {"id": id, "text": text, "reader": reader, "at": datetime(2020, 1, 2, tzinfo=UTC)}


def notes_project(mapping=map_note):
    fields = {"id": "int", "text": "string", "reader": "string", "at": "timestamp"}
    notes = {"python": read_notes, "key": "id", "fields": fields, "delete_missing": True}
    keys = {"node": "Note", "python": mapping, "access": {}, "search": "text", "embedding": {"dimensions": 2}}
    return Project({"name": "notes", "partitions": 1}, {"notes": notes}, {"all": {"map": {"notes": keys}}})


def test_stages_log_counts_and_make_indexes_and_bookkeeping(site, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("graphfeed"), "propagate", True)
    caplog.set_level(logging.INFO, "graphfeed.api")
    with Connector(notes_project()) as connector:
        connector.extract(notes=[note(1, "urgent secret"), note(2, "secret")])
        assert connector.transform().by_type["Word", "mapped"] == 3
        connector.load()

    logged = [text for name, _, text in caplog.record_tuples if name.startswith("graphfeed.api")]
    lines = [re.sub(r" in [\d.]+ s$", "", each.replace(site.sandbox.name, "p")) for each in logged]
    assert lines[0] == "extract p.notes: 2 read, 2 sent; notes 2 sent"
    assert lines[1].startswith("transform p.all: 2 read, 2 mapped; CAN_READ 5 mapped; HAS 3 mapped;")
    assert re.match("load p.all into neo4j: .*Note 2 created.*Word 3 created", lines[2])
    assert len(lines) == 3
    assert "secret" not in caplog.text

    indexes = (
        "SHOW INDEXES YIELD type, labelsOrTypes, properties WHERE labelsOrTypes = ['Note'] RETURN [type, properties]"
    )
    assert site.column(indexes) == [["FULLTEXT", ["text"]], ["RANGE", ["id"]], ["VECTOR", ["embedding"]]]
    ((loaded_by, at),) = site.column("MATCH (c:_Consumer) RETURN [c.version, c.opened_at]")
    assert loaded_by == version("graphfeed")
    assert abs(datetime.now(UTC) - at.to_native()) < timedelta(minutes=5)
    assert site.column("MATCH (:Urgent)-[e:HAS]->(w:Word:Text) RETURN [e.at.year, w.days[0].day]") == [[2020, 2]] * 2


def test_a_mapping_error_is_one_dead_letter_that_revokes_grants_and_records_are_mapped_once(site):
    calls = []

    def counting(record, graph):
        calls.append(record["id"])
        map_note(record, graph)

    with Connector(project := notes_project(counting)) as connector:
        connector.ingest(notes=[note(1, "a"), note(2, "b")])
        assert sorted(calls) == [1, 2]
        assert connector.ingest(notes=[note(1, ""), note(2, "b")]).counts["rejected"] == 1

        def broken():
            yield note(2, "b")
            raise OSError

        with pytest.raises(SourceError):
            connector.extract(notes=broken())
        with pytest.raises(StateError):
            connector.transform()

    (letter,) = open_dead_letters(Cluster(project), project.producers, project.consumers).values()
    assert (letter.key, letter.place) == ("1", "read_notes #1")
    assert "ZeroDivisionError at test_connector.py" in letter.reason
    assert site.column("MATCH (n:Note|Word) RETURN toString(n.id)") == ["1", "1 a", "2", "2 b"]
    assert site.column("MATCH (:User)-[:CAN_READ]->(n) RETURN toString(n.id)") == ["2", "2 b"]


def test_a_replay_after_an_edit_removes_what_the_old_code_wrote_and_fences_it(site):
    def bare(record, graph):
        graph.node.set(text=record["text"])

    with Connector(notes_project()) as old, Connector(notes_project(bare)) as new:
        old.ingest(notes=[note(1, "urgent a")])
        new.replay()
        with pytest.raises(Fenced):
            old.load()

    assert site.sandbox.snapshot() == ({(("Note",), (("id", 1), ("text", "urgent a"))): 1}, {})


def test_a_filtered_load_deletes_nothing_and_commits_nothing(site):
    site.news().load([article(1, author="ann", tags=["a"], readers=["kim"])])
    site.records([article(1, 2, title="New", author="bo", tags=["b"], readers=["lee"])])
    cluster, group = Cluster(site.project), site.project.group("news")
    partitions = [(site.project.topic("articles"), number) for number in range(2)]
    committed = cluster.committed(group, partitions)

    with Connector(site.folder) as connector:
        connector.ingest(include_nodes=["Article", "Author"], include_relationships="WROTE")
        assert site.column("MATCH (a:Article) RETURN a.title") == ["New"]
        assert [site.edges(each) for each in ("WROTE", "TAGGED", "CAN_READ")] == [
            [("bo", "1")],
            [("1", "a")],
            [("lee", "1")],
        ]
        assert cluster.committed(group, partitions) == committed

        connector.load()
        assert site.edges("TAGGED") == [("1", "b")]
        assert cluster.committed(group, partitions) != committed


def test_a_misspelt_name_is_refused_before_any_server_is_asked(offline):
    with Connector(offline.news().folder) as connector:
        with pytest.raises(ProjectError, match='unknown label "Artcle"; did you mean "Article"'):
            connector.ingest(include_nodes=["Artcle"])
        with pytest.raises(ProjectError, match='takes the option "ful"'):
            connector.ingest(ful=True)
    done = offline.command("consume", "--once", "--include-relationships", "WROTES", status=2)
    assert 'did you mean "WROTE"' in done.stderr


def test_only_a_connector_with_export_is_a_format_connector():
    class Exporting(Connector):
        def export(self):
            return self.connection.ask("MATCH (n:Note) RETURN n.text")

    assert isinstance(Exporting(notes_project()), FormatConnectorProtocol)
    assert not isinstance(Connector(notes_project()), FormatConnectorProtocol)


def conform(kind, sandbox):
    notes = [note(1, "urgent a b"), note(2, "b c"), note(3, "d")]

    def change():
        notes[:] = [note(1, "a e", "lee"), note(2, "urgent b c")]

    check_connector(lambda driver: kind(notes_project(), driver=driver), sandbox, change, notes=notes)


def test_the_connector_conforms(site):
    conform(Connector, site.sandbox)
    assert site.column("MATCH (t:Term) RETURN t.name") == ["a", "b", "c", "e", "urgent"]


class IgnoresOrder(Connector):
    def transform(self, **options):
        with suppress(StateError):
            return super().transform(**options)


class AddsOnEachLoad(Connector):
    def load(self, **options):
        tally = super().load(**options)
        self.connection.ask("CREATE (:Run)")
        return tally


class NeverDeletes(Connector):
    listed = ()

    def extract(self, notes):
        self.listed = list({each["id"]: each for each in [*self.listed, *notes]}.values())
        return super().extract(notes=self.listed)


class ClosesGivenDriver(Connector):
    def __init__(self, project, driver):
        super().__init__(project, driver=driver)
        self.given_driver = driver

    def close(self):
        super().close()
        self.given_driver.close()


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        (IgnoresOrder, "order"),
        (AddsOnEachLoad, "idempotence"),
        (NeverDeletes, "convergence"),
        (ClosesGivenDriver, "resources"),
    ],
)
def test_the_conformance_suite_can_fail(sandbox, kind, rule):
    with pytest.raises(AssertionError, match=f"^{rule}: "):
        conform(kind, sandbox)
