"""Copies a ready-made connector into a project, and asks what its users can find."""

import graphfeed
from graphfeed.connectors.ready_made import connector_files
from graphfeed.ops.init.scaffold import add_files


class Connected:
    def __init__(self, site, name, **variables):
        self._site, self.variables = site, variables
        site.write("graphfeed.yaml", "name: site\npartitions: 1\n")
        add_files(site.folder, connector_files(name))

    @property
    def project(self):
        return self._site.sandbox.project(self._site.folder, **self.variables)

    def poll(self, *producers, **options):
        """Poll these producers or all, and load what they send. Returns the producers' counts."""
        project = self.project
        counts = self._site.sandbox.produce(project, *producers, **options).counts
        self._site.sandbox.consume(project)
        return counts

    def findable(self, word, logins, shown="body"):
        """For each login, a property of every record that `search` returns for a word."""
        project, found = self.project, {}
        for login in logins:
            found[login] = {hit.properties[shown] for hit in graphfeed.search(project, word, login=login, limit=100)}
        return found
