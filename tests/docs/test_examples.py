"""The manual's examples, run as written. A block that starts with a comment naming a file is that file."""

import json
import re
import runpy
import subprocess
import sys

import pytest

import graphfeed
from graphfeed.demo.newsroom import LIVE, Newsroom
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def write_files(site, page):
    for block in blocks(page, "(?:yaml|python)"):
        site.write(re.match(r"# (\S+)\n", block)[1], block)


def test_the_readme_project_loads_and_passes_the_test_on_the_testing_page(site, monkeypatch):
    write_files(site, "README.md")
    write_files(site, "docs/testing.md")
    with Newsroom() as newsroom:
        monkeypatch.setenv("NEWS_API", newsroom.url)
        monkeypatch.setenv("NEWS_TOKEN", newsroom.token)
        site.command("run", "--once")
        assert len(site.edges("WROTE")) == len(LIVE)

        servers = f"return Servers({site.sandbox.variables!r}, None)"
        reuse = f"@pytest.fixture(scope='session')\ndef graphfeed_servers(): {servers}"
        site.write("conftest.py", f"import pytest\nfrom graphfeed.testing.servers import Servers\n{reuse}")
        done = subprocess.run([sys.executable, "-m", "pytest"], cwd=site.folder, capture_output=True, text=True)
    assert "1 passed" in done.stdout


def test_the_mappings_page(site):
    write_files(site, "docs/mappings.md")
    order = {"placed": "2024-06-03", "customer": {"email": "a@example.org", "name": "A"}, "tags": ["gift"]}
    line = {"position": 1, "sku": "nut", "amount": 2}
    site.write("orders.json", json.dumps([order | {"id": id, "lines": [line]} for id in (1, 2)]))
    site.write("referrals.csv", "by,of,on\na@example.org,b@example.org,2024-06-04\n")
    site.sandbox.run(site.project)

    path = "(c:Customer)-[:PLACED]->(o:Order)-[:HAS]->(l:Line)-[e:OF]->(p:Product), (c)-[:REFERRED]->(other)"
    assert site.column(f"MATCH {path} RETURN [o.number, c.name, l.position, e.amount, p.sku, other.email]") == [
        [number, "A", 1, 2, "nut", "b@example.org"] for number in (1, 2)
    ]


def test_the_search_page(site, monkeypatch):
    write_files(site, "docs/search.md")
    titles = {"Lunch menu": "kim", "Reset a password": "kim", "Login problems": "lee"}
    site.records([{"id": title, "title": title, "readers": [who]} for title, who in titles.items()], "pages")
    site.sandbox.run(site.project)
    monkeypatch.chdir(site.folder)
    assert runpy.run_path("answer.py")["passages"]("I cannot sign in", "kim") == ["Reset a password", "Lunch menu"]


def test_the_access_page_shows_the_condition_that_the_function_gives():
    (statement,) = blocks("docs/access.md", "cypher")
    assert graphfeed.access_condition("n").replace("`", "").split() == statement.split()[3:-2]


def test_the_access_page(site):
    write_files(site, "docs/access.md")
    ways = {"own": {"readers": ["kim"]}, "team": {"team": "red"}, "open": {"open": True}, "other": {"readers": ["lee"]}}
    site.records([{"id": id, "title": "Annual report"} | way for id, way in ways.items()], "documents")
    site.records([{"name": "red", "members": ["kim"]}], "teams")
    site.sandbox.run(site.project)

    (condition,) = blocks("docs/access.md", "cypher")
    assert site.column(condition, login="kim") == ["open", "own", "team"]
    assert site.command("search", "annual report", "--as", "kim").stdout.count("Annual report") == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_page_and_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
