"""A state machine that changes parents, teams and grants, and compares who may read what with the reference.

Its steps come from a seed and not from Hypothesis, whose small examples seldom hold a chain that opens a record.
"""

import os
import random
from dataclasses import asdict

from graphfeed.config.project import Project
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import DELETED, Change, Changes
from tests.graph.access_reference import LABELS, PRODUCERS, PROJECTS, Item, Message, readable, text_of
from tests.graph.machine import OWN_NAME

KEYS = "123"
USERS = ("kim", "lee")
LISTS = ("users", "teams", "within", "folders", "docs", "pages", "sees", "files", "tags")
FIELDS = {"id": "string", "version": "int", "text": "string", "open": "bool", "user": "string", "team": "string"}
FIELDS |= {name: {"many": True} for name in LISTS} | {"notes": {"many": True, "fields": {"note": "string"}}}
PRODUCER = {"key": "id", "version": "version", "fields": FIELDS, "http": {"url": "unused"}}

TEXT = {"set": ["text"], "search": ["text"]}
GRANTS = {"users": "users", "teams": "teams", "public": "open"}
TAGGED = {"type": "TAGGED", "to": "Tag", "key": {"text": "tags"}, "search": ["text"]}
CHILD = {"type": "HAS", "key": {"text": "note"}, "owned": True, "search": ["text"]}
FOLDERS = TEXT | {
    "node": "Folder",
    "edges": [
        {"type": "IN", "to": "Folder", "key": {"id": "folders"}},
        {"type": "UNPACKS_TO", "from": "Doc", "key": {"id": "docs"}},
        {"type": "SEES", "to": "Folder", "key": {"id": "sees"}},
        CHILD | {"to": "Note", "each": "notes", "edges": [CHILD | {"to": "Reply"}]},
        TAGGED,
    ],
    "access": GRANTS | {"inherit": ["IN", "UNPACKS_TO"]},
}
PAGES = TEXT | {
    "node": "Page",
    "edges": [{"type": "IN", "to": "Page", "key": {"id": "pages"}}, TAGGED],
    "access": GRANTS | {"inherit": "IN"},
}
TEAMS = {
    "node": "Team",
    "key": {"name": "id"},
    "edges": [
        {"type": "MEMBER_OF", "from": "User", "key": {"login": "users"}},
        {"type": "MEMBER_OF", "from": "Team", "key": {"name": "teams"}},
        {"type": "MEMBER_OF", "to": "Team", "key": {"name": "within"}},
    ],
}
SEATS = {
    "edge": "MEMBER_OF",
    "from": {"node": "User", "key": {"login": "user"}},
    "to": {"node": "Team", "key": {"name": "team"}},
}


def map_comment(record, graph):
    graph.grant(users=record["users"], teams=record["teams"], public=record["open"])
    for key in record["docs"]:
        graph.grant(inherit=graph.shared("Doc", id=key))
    for key in record["sees"]:
        graph.link(graph.node, "SEES", graph.shared("Folder", id=key))
    for text in record["files"]:
        graph.link(graph.node, "ATTACHES", graph.child("File", text=text))


def map_doc(record, graph):
    map_comment(record, graph)
    for key in record["folders"]:
        graph.link(graph.node, "IN", graph.shared("Folder", id=key))


IN_PYTHON = TEXT | {"search_labels": {"File": ["text"]}}
MAPPINGS = {
    "folders": FOLDERS,
    "docs": IN_PYTHON | {"node": "Doc", "python": map_doc, "access": {"inherit": "IN"}},
    "comments": IN_PYTHON | {"node": "Comment", "python": map_comment, "access": {}},
    "pages": PAGES,
    "seats": SEATS,
} | dict.fromkeys(["teams", "crews", "groups"], TEAMS)


def project_of(name):
    consumers = {"all": {"map": {producer: MAPPINGS[producer] for producer in PRODUCERS[name]}}}
    return Project(name, dict.fromkeys(PRODUCERS[name], PRODUCER), consumers, variables=OWN_NAME)


def record_of(key, item):
    record = {name: list(value) if type(value) is tuple else value for name, value in asdict(item).items()}
    record |= {name: [text_of(each) for each in record[name]] for name in ("files", "tags")}
    record |= {"user": min(item.users, default=None), "team": min(item.teams, default=None)}
    return record | {"id": key, "text": text_of(key), "notes": [{"note": text_of(key, each)} for each in item.notes]}


def random_item(chance, producer):
    """Few records have grants of their own, so that most of what a user reads depends on parents and teams."""

    def some(values, share):
        return tuple(value for value in values if chance.random() < share)

    if producer == "seats":
        return Item(users=(chance.choice(USERS),), teams=(chance.choice(KEYS),))
    if producer not in LABELS:
        return Item(users=some(USERS, 0.15), teams=some(KEYS, 0.15), within=some(KEYS, 0.1))
    links = {name: some(KEYS, 0.25) for name in ("folders", "docs", "pages", "sees")}
    below = {name: some("ab", 0.4) for name in ("notes", "files", "tags")}
    return Item(users=some(USERS, 0.06), teams=some(KEYS, 0.12), open=chance.random() < 0.07, **links, **below)


class Permissions:
    """A subclass supplies `connect(project, layout)` and `found(project, login)`."""

    schemas = None
    labels = {"drive": {"Folder", "Doc", "Comment", "Note", "Reply", "File", "Tag"}, "wiki": {"Page", "Tag"}}
    """The labels that `found` covers in each project."""

    def __init__(self):
        self.sent, self.delivered, self.graphs = [], set(), {}
        self.projects = {name: project_of(name) for name in PRODUCERS}
        self.models = {name: ProjectMappings(each, "all", self.schemas) for name, each in self.projects.items()}
        for name, project in self.projects.items():
            self.graphs[name] = self.connect(project, self.models[name].layout)
            self.graphs[name].open({}, revert=True)

    def close(self):
        for graph in self.graphs.values():
            graph.close()

    def message(self, producer, key, item):
        self.sent.append(Message(len(self.sent) + 1, producer, key, item))
        return self.sent[-1]

    def send(self, producer, items):
        """Deliver a new message for each key of `items`, in one batch."""
        self.apply([self.message(producer, key, item) for key, item in items.items()])

    def apply(self, messages):
        self.delivered.update(messages)
        for project, model in self.models.items():
            changes = []
            for message in messages:
                if PROJECTS[message.producer] != project:
                    continue
                mapper = model.mappers[message.producer]
                content = DELETED if message.item == "deleted" else None
                if isinstance(message.item, Item):
                    (content,) = mapper.map([record_of(message.key, message.item)], [message.key])
                    assert not isinstance(content, Exception), content
                position = message.key, message.sequence, message.sequence
                changes.append(Change(mapper.record_type.id, *position, content, 0))
            if changes:
                self.graphs[project].apply(Changes(changes, model.peers), {})

    def run(self, seed, steps):
        """The history is the same in each run. GRAPHFEED_MODEL_SEED asks for other ones."""
        chance = random.Random(f"{os.environ.get('GRAPHFEED_MODEL_SEED', '')} {seed}")
        for step in range(steps):
            self.create_edit_delete_or_reject(chance)
            if chance.random() < 0.3:
                self.apply(chance.choices(self.sent, k=6))
            if chance.random() < 0.1:
                self.apply(self.sent)
            self.link_by_hand(chance)
            self.check(f"seed {seed}, step {step}")

    def create_edit_delete_or_reject(self, chance):
        """Some messages are held back, so that they arrive late or never."""
        new = []
        for producer in chance.choices(list(PROJECTS), k=chance.randint(3, 10)):
            (item,) = chance.choices([random_item(chance, producer), "deleted", "rejected"], [8, 1, 1])
            new.append(self.message(producer, chance.choice(KEYS), item))
        self.apply([message for message in new if chance.random() < 0.85])

    def link_by_hand(self, chance):
        """For a graph that users can write to. The reference never learns of these edges."""

    def check(self, when=""):
        for login in (*USERS, None):
            allowed = readable(self.delivered, login)
            for project, labels in self.labels.items():
                wanted = sorted(node for node in allowed if node[0] in labels)
                found = sorted(self.found(project, login))
                leaked, missing = sorted(set(found) - allowed), sorted(set(wanted) - set(found))
                assert found == wanted, f"{when}: for {login} in {project}, leaked {leaked} and missed {missing}"
