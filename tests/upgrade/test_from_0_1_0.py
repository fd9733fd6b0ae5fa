"""What the release 0.1.0 wrote opens whole, keeps its grants, and goes on loading.

The release itself writes the data: its source is taken from the repository's history, and run on the test's servers.
"""

import io
import json
import subprocess
import tarfile

import pytest

from tests.support import ARTICLES, MEMBERS, NEWS, PAGES, ROOT, TEAMS, article, by_the_manual, found, run

RELEASE = "57a7390"
RICH = """
map:
  articles:
    node: Article
    set: [title, year]
    search: [title]
    access: {users: readers, teams: team, public: open}
    edges:
      - {type: WROTE, from: Author, key: {login: author}, set: {name: author_name}, search: [name]}
      - {type: SEES, to: Tag, key: {name: author}}
      - type: HAS
        to: Tag
        key: {name: tags}
        owned: true
        set: {note: title}
        edges: [{type: BY, to: Editor, key: {login: author}, set: {name: author_name}}]
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Runs a command of the release in a project's folder."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return lambda site, *arguments, status=0: site.command(*arguments, status=status, PYTHONPATH=str(folder / "src"))


def formats(site):
    return [json.loads(text)["format"] for text in site.column("MATCH (c:_Consumer) RETURN c.mappings")]


def test_a_graph_with_its_topics_and_dead_letters(site, released):
    site.news(consumer=RICH + MEMBERS).producer("teams", TEAMS)
    site.records([{"name": "red", "members": ["lee"]}], "teams")
    records = [article(number, tags=["t"], author="ann", author_name="Ann", team="red") for number in range(12)]
    records += [article("kims", readers=["kim"], author="bo", author_name="Bo"), article("open", open=True, tags=["t"])]
    records += [article("gone", removed=True), article("bad", readers=["eve"]), article("huge", author="x" * 9000)]
    site.records(records)
    released(site, "run", "--once", status=3)
    site.records([article("bad", 2, year="never", readers=["eve"])])
    released(site, "run", "--once", status=3)
    site.sandbox.query("MATCH (t:Tag {name: 't'}) REMOVE t.note")
    before, letters = site.sandbox.snapshot(), {letter.key for letter in site.letters()}
    assert (formats(site), letters) == ([1], {"bad", "huge"})

    assert site.consume()["read"] == 0
    assert len(site.column("MATCH (t:Tag {name: 't'}) WHERE t.note STARTS WITH 'Title' RETURN t")) == 1
    site.command("verify")
    site.sandbox.query("MATCH (t:Tag {name: 't'}) REMOVE t.note")
    assert site.sandbox.snapshot() == before
    assert (formats(site), {letter.key for letter in site.letters()}) == ([2], letters)
    assert len(by_the_manual(site, "lee")) == 13
    assert (by_the_manual(site, "kim"), by_the_manual(site, "eve")) == (["kims", "open"], ["open"])
    assert (found(site, "Bo", "kim"), found(site, "Bo", "lee")) == ([{"login": "bo", "name": "Bo"}], [])
    assert "newer graphfeed" in released(site, "consume", "--once", status=1).stderr

    assert site.produce([each for each in records if each["id"] != "bad"], full=True)["sent"] == 0
    mended = [article("bad", 3, readers=["eve"]), article("huge", 2), article("open", 2, removed=True)]
    site.load(mended + [article(number, 2, removed=True) for number in range(1, 12)])
    assert (by_the_manual(site, "eve"), by_the_manual(site, "lee"), site.letters()) == (["bad"], ["0"], [])
    assert site.column("MATCH (t:Tag {name: 't'})-[:BY]->(e) RETURN [t.note, t._public, e.name]") == [
        ["Title 0", None, "Ann"]
    ]
    site.command("verify")


def test_a_value_that_a_deleted_record_left_on_a_shared_node_goes(site, released):
    site.news(ARTICLES, RICH)
    for record in (
        article(1, author="ann", author_name="Ann", tags=["t"]),
        article(2, author="ann", author_name="Secret", tags=["t"]),
        article(2, 2, removed=True),
    ):
        site.records([record])
        released(site, "run", "--once")
    values = "MATCH (n:Author|Editor|Tag) RETURN coalesce(n.note, n.name)"
    assert site.column(values) == ["Secret", "Secret", "Title 2", "ann"]
    assert "brought up to date" in site.command("search", "Secret", status=1).stderr

    site.consume()
    assert site.column(values) == ["Ann", "Ann", "Title 1", "ann"]


def test_two_projects_get_their_own_teams(named, released):
    hr, wiki = named("hr", NEWS + MEMBERS), named("wiki", PAGES + MEMBERS)
    for project, login in (hr, "kim"), (wiki, "eve"):
        project.records([article(1, team="admins")])
        project.records([{"name": "admins", "members": [login]}], "teams")
        released(project, "run", "--once")
    assert by_the_manual(hr, "eve") == ["1"]
    assert "brought up to date" in hr.command("search", "title", "--as", "eve", status=1).stderr

    run(hr)
    assert (by_the_manual(hr, "eve"), by_the_manual(hr, "kim")) == ([], ["1"])
    run(wiki)
    assert (len(found(wiki, "title", "eve")), len(found(wiki, "title", "kim"))) == (1, 0)
    for project in hr, wiki:
        project.command("verify")


def test_a_project_that_was_renamed_and_loaded_twice_is_mended_by_prune(named, released):
    before = named("before", RICH, "project")
    before.records([article(number, readers=["eve"], team="red", tags=["t"]) for number in (1, 2)])
    released(before, "run", "--once")
    after = named("after", RICH, "project")
    after.records([article(1, 2, readers=["kim"], team="red", tags=["t"])])
    released(after, "run", "--once")
    assert by_the_manual(after, "eve") == ["1", "2"]

    after.command("run", "--once", status=1)
    after.command("prune", "--project", before.name, "--yes")
    after.command("run", "--once")
    mended = after.sandbox.snapshot()
    after.sandbox.empty_graph()
    run(after)
    assert mended == after.sandbox.snapshot()


@pytest.mark.parametrize("renamed_before", [False, True])
def test_a_renamed_consumer_takes_over_the_upgrade(site, released, renamed_before):
    site.news(consumer=RICH + MEMBERS).producer("teams", TEAMS)
    site.records([{"name": "red", "members": ["eve"]}], "teams")
    for record in article(1, team="red", author="ann"), article(2, author="ann", author_name="Secret"):
        site.records([record])
        released(site, "run", "--once")
    site.records([article(2, 2, removed=True)])
    released(site, "run", "--once")
    (site.folder / "consumers/news.yaml").rename(site.folder / "consumers/stories.yaml")
    if renamed_before:
        released(site, "consume", "--once")

    site.consume()
    assert (by_the_manual(site, "eve"), site.column("MATCH (a:Author) RETURN a.name")) == (["1"], [None])
    site.load([{"name": "red", "members": []}], "teams")
    assert by_the_manual(site, "eve") == []
    site.command("verify")
