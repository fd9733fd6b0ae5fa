"""Several projects in one graph, and projects, consumers and producers under their former names."""

import re

import pytest

from graphfeed.errors import Fenced
from tests.support import MEMBERS, NEWS, PAGES, article, by_the_manual, found, run


def test_one_projects_team_opens_nothing_in_another(named):
    hr, wiki = named("hr", NEWS + MEMBERS), named("wiki", PAGES + MEMBERS)
    run(hr, [article(1, team="admins")], ["kim"])
    run(wiki, [article(2, team="admins")], ["eve"])

    assert (found(hr, "title", "eve"), by_the_manual(hr, "eve")) == ([], [])
    assert (len(found(hr, "title", "kim")), by_the_manual(hr, "kim")) == (1, ["1"])
    assert len(found(wiki, "title", "eve")) == 1
    for project in hr, wiki:
        project.command("verify")


def test_projects_share_their_teams_only_while_they_say_so(named):
    hr, directory = named("hr"), named("directory", "map:\n" + MEMBERS)
    run(hr, [article(1, team="admins")])
    run(directory, admins=["kim"])
    assert by_the_manual(hr, "kim") == []

    run(named("hr", settings="teams: staff"))
    run(named("directory", "map:\n" + MEMBERS, settings="teams: staff"))
    assert by_the_manual(hr, "kim") == ["1"]

    named("hr")
    assert "brought up to date" in hr.command("search", "title", "--as", "kim", status=1).stderr
    run(hr)
    assert (by_the_manual(hr, "kim"), hr.edges("CAN_READ")) == ([], [("admins", "1")])
    hr.command("verify")


def test_a_team_that_a_user_made_beforehand_is_the_projects(site):
    site.sandbox.query("CREATE (:User {login: 'kim'})-[:MEMBER_OF]->(:Team {name: 'red'})")
    site.news().load([article(1, team="red")])
    assert by_the_manual(site, "kim") == ["1"]


def test_a_renamed_project_is_refused_until_its_former_name_is_pruned(named):
    before = named("before", folder="project")
    run(before, [article(number, readers=["eve"], tags=["a"]) for number in (1, 2)])
    after = named("after", folder="project")
    after.records([article(1, 2, readers=["kim"])])

    assert f"graphfeed prune --project {before.name}" in after.command("run", "--once", status=1).stderr
    assert "prune" in after.command("status", "--json").stdout
    assert "prune --project" in after.command("search", "title", "--as", "eve", status=1).stderr
    listed = after.command("prune", "--project", before.name, status=2)
    assert re.search(r"articles\s+Article\s+2", listed.stdout)
    assert by_the_manual(after, "eve") == ["1", "2"]

    after.command("prune", "--project", before.name, "--yes")
    assert not after.sandbox.snapshot().nodes
    assert after.column("MATCH (n:_Consumer|_Progress|_Record) RETURN n") == []
    after.command("run", "--once")
    assert (by_the_manual(after, "eve"), by_the_manual(after, "kim")) == ([], ["1"])


@pytest.mark.parametrize(
    ("mapping", "conflict"),
    [
        ("{node: Article, set: [title]}", 'also writes the property "title" on Article'),
        ("{node: Article, access: {users: readers}}", "also writes `access` on Article"),
        ("{node: Article, edges: [{type: TAGGED, to: Tag, key: {name: tags}}]}", "also writes TAGGED edges"),
        ("{node: Article, key: {ref: id}}", "keys Article in another way, by id"),
        ("{node: Page, edges: [{type: ON, to: Tag, key: {name: year}}]}", "keys Tag by another type, string"),
        ("{node: Article, edges: [{type: HAS, to: Line, key: tags, owned: true}]}", "would lack its readers"),
    ],
)
def test_the_rules_of_check_hold_against_another_project(named, mapping, conflict):
    run(named("first"), [article(1)])
    with pytest.raises(Fenced, match=conflict):
        run(named("second", f"map: {{articles: {mapping}}}"), [article(1)])


def test_another_project_may_add_its_own_properties_to_a_label(named):
    run(named("first"), [article(1)])
    second = named("second", "map: {articles: {node: Article, set: [team]}}")
    run(second, [article(1, team="red")])
    assert second.column("MATCH (a:Article) RETURN [a.title, a.team]") == [["Title 1", "red"]]


def test_a_renamed_producers_records_close_at_once_and_go_with_prune(site):
    site.news().load([article(1, readers=["eve"]), article(2, open=True)])
    (site.folder / "producers/articles.yaml").rename(site.folder / "producers/stories.yaml")
    site.consumer("news", NEWS.replace("articles:", "stories:"))
    site.records([article(1, 2, readers=["kim"])])

    assert "graphfeed prune" in site.command("run", "--once", status=3).stderr
    assert (by_the_manual(site, "eve"), by_the_manual(site, "kim")) == ([], ["1"])
    site.command("prune", "--yes")
    assert site.column("MATCH (a:Article) RETURN a.id") == ["1"]
    site.command("run", "--once")


def test_a_removed_consumer_is_reported_and_pruned_and_a_renamed_one_keeps_its_records(site):
    site.news().consumer("pages", PAGES)
    site.load([article(1, tags=["a"])])
    (site.folder / "consumers/pages.yaml").unlink()
    (site.folder / "consumers/news.yaml").rename(site.folder / "consumers/stories.yaml")

    assert "Page records" in site.command("consume", "--once", status=3).stderr
    assert "removed 1 record" in site.command("prune", "--yes").stdout
    assert site.column("MATCH (n:Article|Page|Tag) RETURN labels(n)[0]") == ["Article", "Tag"]
    assert "nothing to prune" in site.command("prune").stdout
    site.command("verify")


def test_search_refuses_between_a_change_of_access_and_its_replay(site):
    site.news().load([article(1, readers=["eve"], author="kim")])
    site.news(consumer=NEWS.replace("users: readers", "users: author"))
    assert "graphfeed replay news" in site.command("search", "title", "--as", "eve", status=1).stderr
    site.replay()
    assert (len(found(site, "title", "eve")), len(found(site, "title", "kim"))) == (0, 1)
