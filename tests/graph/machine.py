"""A state machine that feeds a graph any history of messages, in any order, and compares it with the reference."""

import os
from dataclasses import asdict

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from graphfeed.config.project import Project
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import DELETED, Change, Changes
from tests.graph.reference import LABELS, PROJECTS, Article, Message, expected

LISTS = ("tags", "cites", "notes", "files", "readers")
TEXTS = ("id", "title", "author", "author_name", "caption", "sees", "team")
FIELDS = {"version": "int", "open": "bool"} | dict.fromkeys(TEXTS, "string") | {name: {"many": True} for name in LISTS}
CONTRACT = {"key": "id", "version": "version", "fields": FIELDS}
API, FILE = CONTRACT | {"http": {"url": "unused"}}, CONTRACT | {"file": "unused"}

OWN_NAME = {"GRAPHFEED_NAME": ""}
ACCESS = {"users": "readers", "teams": "team", "public": "open"}
WROTE = {"type": "WROTE", "from": "Author", "key": {"login": "author"}, "set": {"name": "author_name"}}
MEMBERS = {
    "node": "Team",
    "key": {"name": "id"},
    "edges": [{"type": "MEMBER_OF", "from": "User", "key": {"login": "readers"}}],
}


def some(values):
    return st.lists(st.sampled_from(values), max_size=3).map(tuple)


def maybe(*values):
    return st.sampled_from([*values, None])


ARTICLES = st.builds(
    Article,
    title=maybe("One", "Two"),
    author=maybe("ann", "bo"),
    author_name=maybe("One", "Two", "Three"),
    tags=some("abc"),
    cites=some("1234"),
    notes=some("xy"),
    files=some("fg"),
    caption=maybe("One", "Two"),
    sees=maybe("f"),
    readers=some(["kim", "lee"]),
    team=maybe("1", "2"),
    open=st.sampled_from([False, False, True]),
)


def record_of(article):
    return {name: list(value) if type(value) is tuple else value for name, value in asdict(article).items()}


def news_project(graph, tag_type, variables=None, teams=True):
    """The news example with its access rules, and with citations, owned notes and files that articles can share."""
    attaches = {"type": "ATTACHES", "to": "File", "key": {"name": "files"}, "set": ["caption"], "search": ["caption"]}
    mapping = {
        "node": "Article",
        "set": ["title"],
        "search": ["title"],
        "edges": [
            WROTE | {"search": ["login", "name"], "reverse": "WRITTEN_BY"},
            {"type": tag_type, "to": "Tag", "key": {"name": "tags"}, "reverse": f"{tag_type}_BACK"},
            {"type": "CITES", "to": "Article", "key": {"id": "cites"}, "reverse": "CITED_BY"},
            {"type": "HAS", "to": "Note", "key": {"text": "notes"}, "owned": True, "reverse": "NOTE_OF"},
            attaches | {"owned": True, "reverse": "ATTACHED_TO"},
            {"type": "SEES", "to": "File", "key": {"name": "sees"}, "reverse": "SEEN_BY"},
        ],
        "access": ACCESS,
    }
    mappings = {"articles": mapping, "dump": mapping} | ({"teams": MEMBERS} if teams else {})
    producers = {"articles": API, "dump": FILE, "teams": API}
    consumers = {"news": {"graph": graph, "map": mappings}}
    return Project("model", producers, consumers, variables=OWN_NAME | (variables or {}))


def wiki_project():
    """Another project in the same graph. It has teams of the same names, and gives names to the same authors."""
    pages = {"node": "Page", "set": ["title"], "search": ["title"], "edges": [WROTE], "access": ACCESS}
    consumers = {"news": {"map": {"pages": pages, "groups": MEMBERS}}}
    return Project("wiki", {"pages": API, "groups": API}, consumers, variables=OWN_NAME)


def run(machine, examples, **options):
    """The histories are the same in each run. GRAPHFEED_MODEL_EXAMPLES asks for another number of them."""
    options |= {"max_examples": int(os.environ.get("GRAPHFEED_MODEL_EXAMPLES", examples)), "stateful_step_count": 15}
    fixed = {"derandomize": True, "deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(machine, settings=settings(**fixed, **options))


class Convergence(RuleBasedStateMachine):
    """A subclass sets `graph_name`, and supplies `connect(project, layout)`, `wipe()` and `observe()`."""

    graph_name = "neo4j"
    variables = None
    schemas = None
    """A table for all mappings. Without one, each mapping has its own, and must read the others' from the graph."""
    producers = ("articles", "articles", "articles", "dump", "dump", "teams", "pages", "groups")

    def __init__(self):
        super().__init__()
        self.sent, self.delivered, self.graphs, self.models = [], set(), {}, {}

    @initialize()
    def start(self):
        self.wipe()
        self.adopt("TAGGED")
        if "pages" in self.producers:
            self.open_graph(wiki_project())

    def teardown(self):
        for graph in self.graphs.values():
            graph.close()

    def adopt(self, tag_type):
        self.tag_type = tag_type
        self.open_graph(news_project(self.graph_name, tag_type, self.variables, "teams" in self.producers))

    def open_graph(self, project):
        if project.name in self.graphs:
            self.graphs[project.name].close()
        self.models[project.name] = model = ProjectMappings(project, "news", self.schemas)
        self.graphs[project.name] = self.connect(project, model.layout)
        self.graphs[project.name].open({}, revert=True)

    def apply(self, messages):
        """As a consumer does, it loads a record's messages again once it learns that a version has gone down."""
        self.delivered.update(messages)
        for project, model in self.models.items():
            own = [message for message in messages if PROJECTS[message.producer] == project]
            outcome = self.graphs[project].apply(self.changes(model, own), {})
            if keys := {change.key for change in outcome.restarted}:
                again = [m for m in self.sent if m in self.delivered and LABELS[m.producer] == "Article"]
                self.graphs[project].apply(self.changes(model, [m for m in again if m.key in keys]), {})

    def changes(self, model, messages):
        changes = []
        for message in messages:
            mapper = model.mappers[message.producer]
            content = DELETED if message.article == "deleted" else None
            if isinstance(message.article, Article):
                (content,) = mapper.map([record_of(message.article)], [message.key])
            position = message.key, message.sequence, message.version
            changes.append(Change(mapper.record_type.id, *position, content, message.restarted))
        return Changes(changes, model.peers)

    @rule(data=st.data(), late=st.sets(st.integers(0, 4), max_size=2))
    def create_edit_delete_or_revive(self, data, late):
        """A producer's version falls only in a message that accepts it. The messages in `late` stay undelivered."""
        states = st.one_of(ARTICLES, ARTICLES, ARTICLES, st.sampled_from(["deleted", "rejected"]))
        events = st.tuples(st.sampled_from(self.producers), st.sampled_from("123"), st.integers(-1, 2), states)
        new = []
        for number, (producer, key, rise, article) in enumerate(data.draw(st.lists(events, min_size=1, max_size=5))):
            earlier = [message for message in self.sent if (message.producer, message.key) == (producer, key)]
            version, restarted = (earlier[-1].version, earlier[-1].restarted) if earlier else (0, 0)
            sequence = len(self.sent) + 1
            if rise < 0 and version and article != "rejected":
                version, restarted = 0, sequence
            self.sent.append(Message(producer, key, sequence, version + max(rise, 0), article, restarted))
            if number not in late or restarted == sequence:
                new.append(self.sent[-1])
        self.apply(new)

    @precondition(lambda self: self.sent)
    @rule(data=st.data())
    def duplicate_and_reorder(self, data):
        self.apply(data.draw(st.lists(st.sampled_from(self.sent), min_size=1, max_size=6)))

    @precondition(lambda self: self.sent)
    @rule(size=st.sampled_from([2, 100]), tag_type=st.sampled_from(["TAGGED", "ABOUT"]))
    def replay(self, size, tag_type):
        if tag_type != self.tag_type:
            self.adopt(tag_type)
        for start in range(0, len(self.sent), size):
            self.apply(self.sent[start : start + size])

    @invariant()
    def the_graph_equals_the_reference(self):
        observed, reference = self.observe(), expected(self.delivered, self.tag_type)
        assert observed == reference.choose(observed)
        self.check_search(reference)

    def check_search(self, reference):
        """For a graph that can be searched."""
