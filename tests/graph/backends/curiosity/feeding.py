"""Feeds records to a stand-in workspace, without Kafka."""

import itertools

from graphfeed.config.project import Project
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import DELETED, Change, Changes
from tests.graph.backends.curiosity.standin import TOKEN
from tests.support import NEWS

VARIABLES = {"CURIOSITY_ENDPOINT": "https://workspace.invalid", "CURIOSITY_TOKEN": TOKEN}
CONSUMER = "graph: curiosity" + NEWS

PEOPLE = """
file: people.jsonl
key: login
deleted_when: removed
fields: {login: string, mail: string, first: string, last: string, teams: {many: true}, removed: bool}
"""
WITH_PEOPLE = (
    CONSUMER
    + """\
  people:
    node: User
    set: {email: mail, first_name: first, last_name: last}
    edges:
      - {type: MEMBER_OF, to: Team, key: {name: teams}}
"""
)

_sequences = itertools.count(1)


class Feeder:
    def __init__(self, site, workspace, streams=None, **variables):
        self.project = Project.load(site.folder, VARIABLES | variables)
        self.model, self.http = ProjectMappings(self.project, "news"), workspace.client()
        self.graph = registry.connect(self.project, "news", self.model.layout, self.http)
        self.graph.open(streams or {})

    def changes(self, records, producer="articles"):
        """A record with `removed` is a delete, and one with `rejected` a reject."""
        contract, mapper, items = self.project.contract(producer), self.model.mappers[producer], []
        empty = {name: [] if field.many else None for name, field in contract.fields.items()}
        for record in records:
            parts = tuple(record[name] for name in contract.key)
            key = mapper.key(parts if len(parts) > 1 else parts[0])
            (content,) = [DELETED] if "removed" in record else mapper.map([empty | record], [key])
            content = None if "rejected" in record else content
            items.append(Change(mapper.record_type.id, key, next(_sequences), record.get("version"), content))
        return Changes(items, self.model.peers)

    def load(self, *records, producer="articles"):
        return self.graph.apply(self.changes(records, producer), {})
