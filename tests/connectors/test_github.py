"""The github connector, on a mock that follows GitHub's REST documentation."""

import re

import pytest

from tests.connectors.searching import Connected
from tests.sources.http.mock_http import (
    Answer,
    bench_fixture,  # noqa: F401
)

LOGINS = [None, "kim", "lee", "max"]
OLD, NEW = "2024-06-01T10:00:00Z", "2024-06-03T10:00:00Z"


class GitHub:
    """One organisation, whose pages hold two items. The token is "t"."""

    def __init__(self, bench):
        self.host, self.private_mode = "https://github.com", False
        self.private = {1: False, 2: True, 3: True}
        self.names = {1: "o/open", 2: "o/secret", 3: "o/other"}
        self.direct = {1: ["kim"], 2: ["kim"], 3: ["max"]}
        self.team, self.read_only, self.without_issues = ["lee"], set(), set()
        self.issues = {id: [self.post(id * 100, f"issue {id}")] for id in self.names}
        self.comments = {id: [self.post(id * 100, f"comment {id}", issue_url=f"/i/{id * 100}")] for id in self.names}
        self.server = bench.serve(self.answer)

    def post(self, id, text, updated=OLD, **more):
        common = {"user": {"login": "writer"}, "assignees": [], "labels": [], "milestone": None, "url": f"/i/{id}"}
        return common | {"id": id, "body": f"tide {text}", "updated_at": updated} | more

    def repo(self, id):
        return {
            "id": id,
            "full_name": self.names[id],
            "html_url": f"{self.host}/{self.names[id]}",
            "private": self.private[id],
            "owner": {"login": "o", "type": "Organization"},
            "has_issues": id not in self.without_issues,
            "has_pages": True,
            "open_issues_count": 40,
            "size": 108,
        }

    def answer(self, asked):
        signed_in = asked.headers.get("authorization") == "Bearer t"
        match = re.fullmatch(r"/repos/(o/\w+)(.*)", asked.path)
        if not signed_in and (self.private_mode or not match or match[2] == "/collaborators"):
            return Answer(status=401)
        if not match:
            lists = {
                "/user/repos": [self.repo(id) for id in self.names],
                "/orgs/o/teams": [{"id": 7, "slug": "crew"}],
                "/orgs/o/teams/crew/members": [{"login": login} for login in self.team],
            }
            return self.page(asked, lists[asked.path])
        id = next((id for id, name in self.names.items() if name == match[1]), None)
        if id is None or (self.private[id] and not signed_in):
            return Answer(status=404)
        if not match[2]:
            return self.repo(id)
        if id in self.read_only and match[2] in ("/collaborators", "/teams"):
            return Answer(status=403)
        has_issues = id not in self.without_issues
        lists = {
            "/collaborators": [{"login": login} for login in self.direct[id] + (self.team if id == 2 else [])],
            "/teams": [{"id": 7, "slug": "crew"}] if id == 2 else [],
            "/issues": self.issues[id] if has_issues else [],
            "/issues/comments": self.comments[id] if has_issues else [],
        }
        since = asked.query.get("since", "")
        return self.page(asked, [item for item in lists[match[2]] if item.get("updated_at", "") >= since])

    def page(self, asked, items):
        page = int(asked.query.get("page", 1))
        link = {"Link": f'<?page={page + 1}>; rel="next"'} if items[page * 2 :] else {}
        return Answer(items[page * 2 - 2 : page * 2], headers=link)


@pytest.fixture
def github(bench):
    return GitHub(bench)


def repos_found(connected):
    """For each login, the numbers of the repositories in which it finds something."""
    found = connected.findable("tide", LOGINS)
    return {login: sorted({int(body[-1]) for body in bodies}) for login, bodies in found.items()}


def test_every_repository_is_loaded_under_its_permissions(site, github):
    pull = github.post(101, "pull 1", NEW, pull_request={"html_url": "p"}, milestone={"id": 7, "title": "v1"})
    github.issues[1] += [pull, github.post(102, "third 1", labels=[{"name": "bug"}], assignees=[{"login": "kim"}])]
    connected = Connected(site, "github", GITHUB_API=github.server.url, GITHUB_TOKEN="t")
    connected.poll()
    assert repos_found(connected) == {None: [1], "kim": [1, 2], "lee": [1, 2], "max": [1, 3]}
    assert connected.findable("comment", ["max"]) == {"max": {"tide comment 1", "tide comment 3"}}
    assert site.edges("IN_MILESTONE") + site.edges("LABELLED") == [(101, 7), (102, "bug")]
    assert site.edges("ASSIGNED_TO") + site.edges("MEMBER_OF") == [(102, "kim"), ("lee", "github:team:7")]
    assert site.column("MATCH (i:GitHubIssue {is_pull_request: true}) RETURN i.id") == [101]
    assert site.column("MATCH (i:GitHubIssue)-->(:GitHubThread)<--(:GitHubComment) RETURN i.id") == [100, 200, 300]
    assert all("authorization" in asked.headers for asked in github.server.asked)

    github.private[1], github.team, github.names[2] = True, [], "o/renamed"
    github.read_only.add(3)
    connected.poll()
    assert repos_found(connected) == {None: [], "kim": [1, 2], "lee": [], "max": []}
    assert site.column("MATCH (i:GitHubIssue {id: 200}) RETURN i.repo") == ["o/renamed"]

    del github.names[1]
    github.without_issues.add(2)
    connected.poll()
    assert not any(repos_found(connected).values())


def test_one_public_repository_loads_without_a_token(site, github):
    connected = Connected(site, "github", GITHUB_API=github.server.url, GITHUB_REPO="o/open")
    connected.poll()
    assert connected.findable("tide", [None]) == {None: {"tide issue 1", "tide comment 1"}}

    github.private[1] = True
    connected.poll("github_repos")
    assert not any(repos_found(connected).values())


def test_a_server_in_private_mode_has_no_public_repositories(site, github):
    github.host = "https://git.example.org"
    connected = Connected(site, "github", GITHUB_API=github.server.url, GITHUB_REPO="o/open", GITHUB_TOKEN="t")
    connected.poll()
    assert repos_found(connected)[None] == [1]

    github.private_mode = True
    connected.poll("github_repos")
    assert repos_found(connected) == {None: [], "kim": [1], "lee": [], "max": []}
