"""What the planner asks a back end to write. The in-memory graph holds the state between batches."""

import pytest

from graphfeed.graph.backends.memory import MemoryGraph
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import DELETED, PURGE, Change, Changes, LoadFilter
from graphfeed.graph.model.schema import MARKER
from graphfeed.graph.plan.planner import plan_batch
from tests.graph.machine import news_project, record_of
from tests.graph.reference import Article

REJECTED = None


class News:
    def __init__(self):
        self.model = ProjectMappings(news_project("neo4j", "TAGGED"), "news")
        self.graph = MemoryGraph(self.model.schemas)

    def change(self, sequence, content=..., key="1", producer="articles", version=None, **fields):
        mapper = self.model.mappers[producer]
        if content is ...:
            (content,) = mapper.map([record_of(Article(**fields))], [key])
        return Change(mapper.record_type.id, key, sequence, version or sequence, content)

    def load(self, *changes, **options):
        """Returns the plan that the graph has then carried out."""
        batch = Changes(list(changes), self.model.peers, **options)
        plan = plan_batch(batch, self.graph)
        self.graph.apply(batch)
        return plan


@pytest.fixture
def news():
    return News()


def edges(plan, field):
    planned = [edge for delta in plan.deltas for edge in plan.edges(delta.root, getattr(delta, field))]
    return sorted((edge.source.key, edge.element.type, edge.target.key) for edge in planned)


def writes(plan):
    """The properties to write, by label and key."""
    nodes = [node for node in plan.nodes if node.dirty and node.node_type != MARKER]
    return {
        (node.node_type.label, node.key): {name: value for name, (_, value) in node.new_properties().items()}
        for node in nodes
    }


def test_a_new_record_adds_all_its_content(news):
    plan = news.load(news.change(1, title="One", tags=("a",), author="ann", author_name="Ann"))
    assert writes(plan) == {("Article", "1"): {"title": "One", "_public": None}, ("Author", "ann"): {"name": "Ann"}}
    assert edges(plan, "added") == [("1", "TAGGED", "a"), ("ann", "WROTE", "1")]
    assert plan.outcome.records == {"created": 1}


def test_an_edit_touches_only_the_edges_that_differ(news):
    news.load(news.change(1, tags=("a", "b"), readers=("kim",)))
    plan = news.load(news.change(2, tags=("b", "c"), readers=("kim",)))
    assert (edges(plan, "added"), edges(plan, "removed")) == ([("1", "TAGGED", "c")], [("1", "TAGGED", "a")])
    assert edges(plan, "kept") == []
    assert plan.outcome.records == {"updated": 1}


@pytest.mark.parametrize("sequence", [4, 5], ids=["older", "the same"])
def test_a_message_that_is_not_newer_writes_nothing(news, sequence):
    news.load(news.change(5, title="Five"))
    plan = news.load(news.change(sequence, title="Five" if sequence == 5 else "Four"))
    assert (plan.deltas, [node for node in plan.nodes if node.dirty]) == ([], [])
    assert plan.outcome.records == {"unchanged": 1}


def test_equal_content_in_a_newer_message_moves_only_the_sequence_number(news):
    news.load(news.change(1, title="One", tags=("a",)))
    plan = news.load(news.change(3, title="One", tags=("a",)))
    assert (plan.deltas, writes(plan)) == ([], {("Article", "1"): {}})
    assert news.load(news.change(2, title="Two")).deltas == []


def test_only_the_newest_message_of_a_batch_is_written(news):
    plan = news.load(news.change(2, title="Two", tags=("b",)), news.change(1, title="One", tags=("a",)))
    assert writes(plan)["Article", "1"]["title"] == "Two"
    assert edges(plan, "added") == [("1", "TAGGED", "b")]


def test_a_delete_leaves_a_marker_that_refuses_an_older_message(news):
    news.load(news.change(1, title="One", tags=("a",)))
    plan = news.load(news.change(3, DELETED))
    assert edges(plan, "removed") == [("1", "TAGGED", "a")]
    assert [node.key for node in plan.orphan_candidates] == ["1"]
    assert news.load(news.change(2, title="Two")).deltas == []
    assert news.graph.nodes() == []
    assert news.load(news.change(4, title="Four")).outcome.records == {"created": 1}


def test_a_purge_leaves_no_marker(news):
    news.load(news.change(5, title="Five"))
    news.load(news.change(PURGE, DELETED))
    assert news.load(news.change(1, title="One")).outcome.records == {"created": 1}


def test_a_reject_withdraws_only_the_grants_until_a_good_message_follows(news):
    fields = {"title": "One", "tags": ("a",), "readers": ("kim",), "open": True}
    news.load(news.change(1, **fields))
    plan = news.load(news.change(2, REJECTED))
    assert edges(plan, "removed") == [("kim", "CAN_READ", "1")]
    assert writes(plan) == {("Article", "1"): {"_public": None}}

    assert edges(news.load(news.change(1, **fields)), "added") == []
    plan = news.load(news.change(3, **fields))
    assert edges(plan, "added") == [("kim", "CAN_READ", "1")]
    assert [(key, sequence) for _, key, sequence in plan.outcome.superseded] == [("1", 2)]


@pytest.mark.parametrize(("dump_version", "is_written"), [(4, False), (5, False), (6, True)])
def test_between_producers_the_version_decides_and_the_api_wins_a_tie(news, dump_version, is_written):
    news.load(news.change(1, version=5, title="API"))
    plan = news.load(news.change(9, producer="dump", version=dump_version, title="Dump"))
    assert bool(plan.deltas) == is_written


def test_a_retracted_shared_value_gives_way_to_another_records(news):
    news.load(news.change(1, key="1", author="ann", author_name="Old"))
    news.load(news.change(2, key="2", author="ann", author_name="New"))
    assert writes(news.load(news.change(3, DELETED, key="2")))["Author", "ann"] == {"name": "Old"}
    assert writes(news.load(news.change(4, key="1", author="ann")))["Author", "ann"] == {"name": None}


def test_a_child_goes_with_its_last_parent(news):
    news.load(news.change(1, key="1", files=("f",)), news.change(2, key="2", files=("f",)))
    news.load(news.change(3, DELETED, key="1"))
    assert [node.key for node in news.graph.nodes()] == ["f", "2"]
    news.load(news.change(4, key="2"))
    assert [node.key for node in news.graph.nodes()] == ["2"]


def test_a_filtered_load_neither_adds_nor_removes_the_types_that_it_leaves_out(news):
    news.load(news.change(1, tags=("a",), author="ann"))
    edit = news.change(2, tags=("b",), author="bo")
    plan = news.load(edit, load_filter=LoadFilter(types=frozenset({"WROTE"})))
    assert (edges(plan, "added"), edges(plan, "removed")) == ([("bo", "WROTE", "1")], [("ann", "WROTE", "1")])

    plan = news.load(edit)
    assert (edges(plan, "added"), edges(plan, "removed")) == ([("1", "TAGGED", "b")], [("1", "TAGGED", "a")])
