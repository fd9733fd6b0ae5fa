"""Small projects in a temporary folder, and ways to drive them."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

from graphfeed.config.project import Project
from graphfeed.kafka.cluster import Cluster
from graphfeed.ops.dead_letters import open_dead_letters

ROOT = Path(__file__).parent.parent

ARTICLES = """
file: articles.jsonl
every: 100ms
key: id
version: version
deleted_when: removed
fields:
  id: string
  version: int
  title: string
  year: int
  removed: bool
  author: string
  author_name: string
  tags: {many: true}
  readers: {many: true}
  team: string
  open: bool
"""

NEWS = """
map:
  articles:
    node: Article
    set: [title, year, version]
    search: [title]
    edges:
      - {type: WROTE, from: Author, key: {login: author}, set: {name: author_name}}
      - {type: TAGGED, to: Tag, key: {name: tags}}
    access: {users: readers, teams: team, public: open}
"""

TEAMS = "file: teams.jsonl\nkey: name\nfields: {name: string, members: {many: true}}"
MEMBERS = "  teams: {node: Team, edges: [{type: MEMBER_OF, from: User, key: {login: members}}]}\n"
PAGES = NEWS.replace("Article", "Page")
DELETING = ARTICLES + "delete_missing: true\n"


def article(id, version=1, **fields):
    return {"id": str(id), "version": version, "title": f"Title {id}"} | fields


def wait_for(condition, seconds=90):
    """The first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


class Site:
    """A project folder. With a sandbox it can also run."""

    def __init__(self, folder, sandbox=None):
        self.folder, self.sandbox = folder, sandbox
        self._processes = []
        self.write("graphfeed.yaml", "name: site\npartitions: 2\n")

    def write(self, name, text):
        """Replace a file at once."""
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = self.folder / ".partial"
        partial.write_text(dedent(text), encoding="utf-8")
        partial.replace(file)

    def producer(self, name, text):
        self.write(f"producers/{name}.yaml", text)

    def consumer(self, name, text):
        self.write(f"consumers/{name}.yaml", text)

    def news(self, producer=ARTICLES, consumer=NEWS):
        self.producer("articles", producer)
        self.consumer("news", consumer)
        return self

    def records(self, records, name="articles"):
        self.write(f"{name}.jsonl", "".join(json.dumps(record) + "\n" for record in records))

    @property
    def project(self):
        return Project.load(self.folder)

    def produce(self, records=None, name="articles", **options):
        if records is not None:
            self.records(records, name)
        return self.sandbox.produce(self.project, name, **options).counts

    def consume(self):
        return self.sandbox.consume(self.project).counts

    def load(self, records=None, name="articles"):
        self.produce(records, name)
        return self.consume()

    def replay(self):
        return self.sandbox.replay(self.project).counts

    def column(self, statement, **parameters):
        """The first column of a statement's rows, sorted."""
        return sorted(next(iter(row.values())) for row in self.sandbox.query(statement, **parameters))

    def edges(self, kind):
        """Each edge of a type as the keys of its ends, sorted."""
        ends = "[n IN [a, b] | coalesce(n.id, n.login, n.name)]"
        return list(map(tuple, self.column(f"MATCH (a)-[:{kind}]->(b) RETURN {ends}")))

    def delete_topics(self, prefix=None):
        """Delete the project's topics, or all whose names start with `prefix`."""
        admin, prefix = Cluster(self.project).admin, prefix or f"{self.project.name}."
        names = [name for name in admin.list_topics(timeout=20).topics if name.startswith(prefix)]
        for future in admin.delete_topics(names).values() if names else ():
            future.result()

    def letters(self):
        project = self.project
        return list(open_dead_letters(Cluster(project), project.producers, project.consumers).values())

    def command(self, *arguments, status=0, **variables):
        """Run `graphfeed` to its end, and check its exit status."""
        line, environment = self._line(arguments), os.environ | variables
        done = subprocess.run(line, capture_output=True, text=True, timeout=240, env=environment, cwd=self.folder)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        assert "unexpected" not in done.stderr, done.stderr
        return done

    def start(self, *arguments, code=None):
        """Start `graphfeed`, after running `code` in its process. `output()` gives all that it has printed."""
        log = self.folder / f"process-{len(self._processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(self._line(arguments, code), stdout=output, stderr=output, cwd=self.folder)
        process.output = log.read_text
        self._processes.append(process)
        return process

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def _line(self, arguments, code=None):
        main = "\nfrom graphfeed.cli.main import main\nraise SystemExit(main())"
        return [sys.executable, *(["-c", dedent(code) + main] if code else ["-m", "graphfeed"]), *map(str, arguments)]


def found(site, text, login=None):
    """The properties of what `graphfeed search` gives a user, sorted by label and key."""
    lines = site.command("search", text, "--json", *(["--as", login] if login else [])).stdout.splitlines()
    return sorted((json.loads(line)["properties"] for line in lines), key=lambda each: json.dumps(each, sort_keys=True))


def run(site, records=None, admins=None):
    """Run a project under the name in its own graphfeed.yaml."""
    if records is not None:
        site.records(records)
    if admins is not None:
        site.records([{"name": "admins", "members": admins}], "teams")
    return site.sandbox.run(Project.load(site.folder))


def by_the_manual(site, login):
    """The articles that the condition in docs/access.md lets a user read."""
    statement = re.search(r"```cypher\n(.*?)```", (ROOT / "docs/access.md").read_text(), re.DOTALL)[1]
    return site.column(statement.replace("Document", "Article"), login=login)
