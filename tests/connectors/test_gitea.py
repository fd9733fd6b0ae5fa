"""The gitea connector on a real Gitea. What each user can find must equal what Gitea's API shows that user."""

from contextlib import closing

import pytest

from graphfeed.errors import SourceError
from tests.connectors.gitea_server import Gitea
from tests.connectors.searching import Connected

pytestmark = pytest.mark.servers

SCOPES = ["read:issue", "read:organization", "read:repository", "read:user"]
PERMISSIONS = ["gitea_users", "gitea_teams", "gitea_repos", "gitea_trackers"]
TEAMS = {
    "acme/all": (["repo.issues", "repo.pulls"], None, ["ann", "banned"]),
    "acme/code": (["repo.code"], ["secret"], ["coder"]),
    "acme/triage": (["repo.issues"], ["secret"], ["tess", "guest"]),
    "acme/review": (["repo.code", "repo.pulls"], ["secret"], ["rex"]),
    "hidden/idle": (["repo.code"], [], ["coder", "guest", "banned"]),
}


class Forge:
    """Gitea with repositories of every kind. Each issue, pull request and comment has a body of its own."""

    def __init__(self, gitea):
        self.gitea, self.call = gitea, gitea.call
        self.repos, self.teams = [], {}
        for login in ("olga", "ann", "coder", "tess", "rex", "carl", "banned"):
            gitea.add_user(login)
        gitea.add_user("guest", restricted=True)
        gitea.add_user("shy", visibility="limited")
        gitea.add_user("hermit", visibility="private")
        for org, visibility in (("acme", "public"), ("inner", "limited"), ("hidden", "private")):
            self.call("POST", "/admin/users/olga/orgs", username=org, visibility=visibility)
        for name in ("acme/open", "inner/open", "hidden/open", "shy/open", "hermit/open"):
            self.add_repo(name, private=False)
        self.add_repo("carl/diary", private=True)
        self.add_repo("acme/secret", private=True, with_pull=True)
        for name, (units, repos, members) in TEAMS.items():
            self.add_team(name, units, repos, members)
        for repo, login in (("acme/secret", "carl"), ("hermit/open", "guest"), ("carl/diary", "banned")):
            self.call("PUT", f"/repos/{repo}/collaborators/{login}", permission="read")
        self.call("PUT", "/repos/inner/open/collaborators/guest", permission="write")
        gitea.edit_user("banned", prohibit_login=True)

    def add_repo(self, name, private, with_pull=False):
        owner, repo = name.split("/")
        self.call("POST", f"/admin/users/{owner}/repos", name=repo, private=private, auto_init=with_pull)
        self.repos.append(name)
        self.call("POST", f"/repos/{name}/issues", title="An issue", body=f"tide issue in {name}")
        self.call("POST", f"/repos/{name}/issues/1/comments", body=f"tide comment in {name}")
        if with_pull:
            self.call("POST", f"/repos/{name}/contents/a.txt", content="YQ==", new_branch="work")
            self.call("POST", f"/repos/{name}/pulls", title="A pull", body="tide pull", head="work", base="main")
            self.call("POST", f"/repos/{name}/issues/2/comments", body="tide comment on the pull")

    def add_team(self, name, units, repos, members):
        org, team = name.split("/")
        settings = {"units_map": dict.fromkeys(units, "read"), "includes_all_repositories": repos is None}
        self.teams[name] = id = self.call("POST", f"/orgs/{org}/teams", name=team, permission="read", **settings)["id"]
        for repo in repos or []:
            self.call("PUT", f"/teams/{id}/repos/{org}/{repo}")
        for login in members:
            self.call("PUT", f"/teams/{id}/members/{login}")

    def move(self, old, new):
        self.repos[self.repos.index(old)] = new

    def readable(self):
        """For each user and for a visitor, the bodies that Gitea shows. Anyone can also look without signing in."""
        shown = {}
        for login in [None, *self.gitea.tokens]:
            shown[login] = set(shown.get(None, ()))
            for repo in self.repos:
                records = self.gitea.listed(login, f"/repos/{repo}/issues", state="all")
                records += self.gitea.listed(login, f"/repos/{repo}/issues/comments")
                shown[login].update(record["body"] for record in records)
        return shown


@pytest.fixture(scope="module")
def forge():
    with closing(Gitea()) as gitea:
        gitea.install()
        yield Forge(gitea)


def connect(site, forge, **variables):
    return Connected(site, "gitea", GITEA_URL=forge.gitea.url, GITEA_FULL_EVERY="1h", **variables)


def assert_same(forge, connected):
    readable = forge.readable()
    assert connected.findable("tide", readable) == readable
    return readable


def test_one_public_repository_loads_without_a_token(site, forge):
    forge.add_repo("olga/site", private=False)
    connected = connect(site, forge, GITEA_REPO="olga/site")
    assert connected.poll()["rejected"] == 0
    assert connected.findable("tide", [None]) == {None: {"tide issue in olga/site", "tide comment in olga/site"}}
    assert site.column("MATCH (i:GiteaIssue)-->(:GiteaThread)<--(c:GiteaComment) RETURN c.repo") == ["olga/site"]

    forge.call("PATCH", "/repos/olga/site", private=True)
    connected.poll(*PERMISSIONS)
    assert connected.findable("tide", [None, "ann"]) == {None: set(), "ann": set()}
    with pytest.raises(SourceError, match="404"):
        connected.poll("gitea_issues")
    forge.call("DELETE", "/repos/olga/site")
    forge.repos.remove("olga/site")


def test_a_token_that_is_no_admins_opens_nothing_that_gitea_closes(site, forge):
    connected = connect(site, forge, GITEA_TOKEN=forge.gitea.new_token("carl", SCOPES))
    assert connected.poll()["rejected"] == 0
    readable = forge.readable()
    findable = connected.findable("tide", readable)
    assert findable["carl"] == readable["carl"]
    for login, bodies in readable.items():
        assert readable[None] <= findable[login] <= bodies


def test_search_equals_gitea_for_every_user_one_poll_after_each_change(site, forge):
    gitea, call = forge.gitea, forge.call
    connected = connect(site, forge, GITEA_TOKEN=gitea.new_token("root", SCOPES))
    assert connected.poll()["rejected"] == 0
    before = assert_same(forge, connected)
    assert len(before["root"]) == 16
    assert before["banned"] == before[None] == {"tide issue in acme/open", "tide comment in acme/open"}
    assert "tide issue in inner/open" in before["guest"]
    assert "tide pull" in before["rex"] - before["tess"]
    assert "tide issue in acme/secret" in before["tess"] - before["rex"] - before["coder"]
    assert "tide issue in hidden/open" in before["coder"] - before["guest"] - before["ann"]

    call("PATCH", "/repos/acme/open", private=True)
    assert connected.poll("gitea_repos")["sent"] == 1
    assert connected.findable("tide", [None]) == {None: set()}

    call("DELETE", f"/teams/{forge.teams['acme/triage']}/members/tess")
    call("DELETE", "/repos/acme/secret/collaborators/carl")
    call("PATCH", "/repos/inner/open/issues/1", body="tide after an edit")
    call("PATCH", "/repos/acme/secret", has_pull_requests=False)
    call("PATCH", "/repos/shy/open", name="renamed")
    forge.move("shy/open", "shy/renamed")
    call("POST", "/repos/carl/diary/transfer", new_owner="hidden")
    forge.move("carl/diary", "hidden/diary")
    gitea.edit_user("hermit", active=False)
    connected.poll()
    after = assert_same(forge, connected)
    assert "tide after an edit" in after["ann"]
    assert "tide issue in acme/secret" not in after["tess"] | after["carl"]
    assert {"shy/renamed", "hidden/diary"} < connected.findable("tide", ["root"], "repo")["root"]

    call("DELETE", "/repos/hidden/open")
    forge.repos.remove("hidden/open")
    [comment] = gitea.listed("root", "/repos/inner/open/issues/comments")
    call("DELETE", f"/repos/inner/open/issues/comments/{comment['id']}")
    call("PATCH", "/repos/acme/open", private=False)
    call("PATCH", "/repos/acme/secret", has_issues=False)
    gitea.start(require_sign_in=True)
    connected.poll()
    signed_in = assert_same(forge, connected)
    assert not signed_in[None]
    assert "tide issue in acme/open" in signed_in["shy"] - signed_in["guest"]

    gitea.remove_token("root", SCOPES)
    connected.poll(*PERMISSIONS)
    assert not any(connected.findable("tide", signed_in).values())
    gitea.start()
