"""What `check` says about inheritance and nested teams, and which producers' members add up. No server is needed."""

import pytest

from graphfeed.errors import ProjectError
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.ops.check import check

ISSUES = "file: issues.jsonl\nkey: id\nfields: {id: string, title: string, repo: string, copy: string, note: string}"
REPOS = "file: repos.jsonl\nkey: id\nfields: {id: string, readers: {many: true}}"
CONSUMER = """\
map:
  issues:
    node: Issue
    set: [title]
    edges:
      - {type: IN, to: Repo, key: {id: repo}, reverse: HOLDS}
      - {type: COPIED_TO, from: Repo, key: {id: copy}, reverse: COPY_OF}
      - {type: HAS, to: Note, key: {text: note}, owned: true, reverse: NOTE_OF}
    access: {inherit: IN}
  repos:
    node: Repo
    access: {users: readers}
"""
CURIOSITY = "graph: curiosity\n"
FILE, API = "file: teams.jsonl", "http: {url: unused}"
MEMBERS = "{node: Team, edges: [{type: MEMBER_OF, from: User, key: {login: members}}]}"
SUBTEAMS = "{node: Team, edges: [{type: MEMBER_OF, from: Team, key: {name: members}}]}"


def checked(site, consumer):
    site.producer("issues", ISSUES)
    site.producer("repos", REPOS)
    site.consumer("code", consumer)
    check(site.project, consumers=["code"])


def errors_in(site, consumer):
    with pytest.raises(ProjectError) as error:
        checked(site, consumer)
    return str(error.value)


def add_teams(site, name, source=FILE, version=None):
    fields = f"fields: {{name: string, members: {{many: true}}, changed: {version or 'int'}}}"
    site.producer(name, f"{source}\nkey: name\n{fields}\n" + ("version: changed" if version else ""))


@pytest.mark.parametrize("types", ["IN", "COPIED_TO", "[IN, COPIED_TO]"])
def test_a_parent_may_be_at_either_end_of_an_edge(offline, types):
    checked(offline, CONSUMER.replace("inherit: IN", f"inherit: {types}"))
    assert ProjectMappings(offline.project, "code").layout.restricted == {"Issue", "Note", "Repo"}


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("inherit: IN", "inherit: INN", 'unknown edge type "INN"; did you mean "IN"?'),
        ("inherit: IN", "inherit: [IN, HOLDS]", 'unknown edge type "HOLDS"'),
        ("inherit: IN", "inherit: HAS", "HAS leads to an owned child"),
        ("type: COPIED_TO", "type: IN", "IN edges both start and end at the record"),
        ("    access: {users: readers}\n", "", "Repo has no readers to inherit; give its mapping `access`"),
        ("IN, to: Repo", "IN, to: Board", "Board has no readers to inherit"),
    ],
)
def test_an_error_in_inherit(offline, right, wrong, message):
    assert f"consumers/code.yaml:9: {message}" in errors_in(offline, CONSUMER.replace(right, wrong))


def test_a_record_without_a_node_cannot_inherit(offline):
    offline.write("mappings.py", "def issue(record, graph):\n    pass\n")
    consumer = "map:\n  issues:\n    python: mappings:issue\n    access: {inherit: IN}\n"
    assert "consumers/code.yaml:4: only a record with a node of its own can inherit" in errors_in(offline, consumer)


def test_curiosity_refuses_inherit(offline):
    checked(offline, CURIOSITY + CONSUMER.replace("inherit: IN", "users: note"))
    (error,) = errors_in(offline, CURIOSITY + CONSUMER).splitlines()
    assert "consumers/code.yaml:10: Curiosity cannot enforce `inherit`" in error


def test_curiosity_refuses_embed(offline):
    consumer = "map:\n  issues:\n    node: Issue\n    set: [title]\n    embed: [title]\n"
    (error,) = errors_in(offline, CURIOSITY + consumer).splitlines()
    assert "consumers/code.yaml:6: graphfeed cannot fill Curiosity's vector indexes; drop `embed`" in error


@pytest.mark.parametrize(
    "mapping",
    [
        SUBTEAMS,
        SUBTEAMS.replace("from:", "to:"),
        "{edge: MEMBER_OF, from: {node: Team, key: {name: name}}, to: {node: Team, key: {name: members}}}",
    ],
)
def test_only_curiosity_refuses_nested_teams(offline, mapping):
    add_teams(offline, "teams")
    consumer = f"map:\n  teams: {mapping}\n"
    checked(offline, consumer)
    assert "consumers/code.yaml:3: Curiosity's teams do not nest" in errors_in(offline, CURIOSITY + consumer)


def members_add_up(site, mapping=MEMBERS, graph=""):
    """Otherwise the two producers are one source, and the newer record replaces the other."""
    site.consumer("staff", f"{graph}map:\n  first: {mapping}\n  second: {mapping}\n")
    return all(len(peers) == 1 for peers in ProjectMappings(site.project, "staff").peers.values())


@pytest.mark.parametrize("mapping", [MEMBERS, SUBTEAMS], ids=["users", "teams"])
@pytest.mark.parametrize(
    ("first", "second", "adds_up"),
    [
        ((FILE, None), (FILE, None), True),
        ((FILE, "int"), (FILE, "int"), False),
        ((API, "int"), (API, "int"), True),
        ((FILE, None), (API, None), True),
        ((FILE, None), (API, "int"), True),
        ((FILE, "timestamp"), (API, "int"), True),
        ((FILE, "int"), (API, "int"), False),
        ((API, "timestamp"), (FILE, "timestamp"), False),
    ],
)
def test_members_add_up_unless_one_producer_can_be_a_dump_of_the_other(offline, mapping, first, second, adds_up):
    add_teams(offline, "first", *first)
    add_teams(offline, "second", *second)
    assert members_add_up(offline, mapping) == adds_up


@pytest.mark.parametrize(
    ("mapping", "graph", "overlap"),
    [
        (MEMBERS, CURIOSITY, "MEMBER_OF edges"),
        (MEMBERS.replace("MEMBER_OF", "LEADS"), "", "LEADS edges"),
        (MEMBERS.replace("node: Team", "node: Club"), "", "MEMBER_OF edges"),
        (MEMBERS.replace("edges:", "set: [changed], edges:"), "", 'the property "changed"'),
    ],
)
def test_any_other_overlap_needs_versions_and_makes_one_source(offline, mapping, graph, overlap):
    for name in ("first", "second"):
        add_teams(offline, name)
    with pytest.raises(ProjectError, match=f"first and second both write {overlap}"):
        members_add_up(offline, mapping, graph)
    for name in ("first", "second"):
        add_teams(offline, name, version="int")
    assert not members_add_up(offline, mapping, graph)
