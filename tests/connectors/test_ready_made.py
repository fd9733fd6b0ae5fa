"""Each ready-made connector, on a small input in its service's format."""

import gzip
import json
import re

import pytest

from graphfeed.connectors.ready_made import connector_files, needed_variables, ready_made
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.schema import node_types_of
from graphfeed.ops import check
from graphfeed.ops.init.scaffold import add_files
from tests.connectors.searching import Connected
from tests.sources.http.mock_http import bench_fixture  # noqa: F401

NAMES = ["rss", "atom", "github", "gitea", "jira", "pubmed", "dblp", "stackexchange"]


@pytest.fixture
def connect(site):
    """Copies a connector into the site, and gives a function that runs it once."""

    def connect(name, **variables):
        add_files(site.folder, connector_files(name))
        return lambda **more: site.sandbox.run(site.sandbox.project(site.folder, **variables, **more)).counts

    return connect


def pairs(site, pattern, left, right):
    return site.column(f"MATCH {pattern} RETURN [{left}, {right}]")


@pytest.mark.parametrize("name", NAMES)
def test_a_connector_has_no_default_address_and_a_current_schema(name):
    project = ready_made()
    for producer in project.producers_of([name]):
        data = project.producers[producer].data
        assert re.match(r"\$\{\w+\}", data.get("file") or data["http"]["url"])
        stored = json.loads(check.schema_file(project, producer).read_text())
        assert stored == check.checked_schema(project, producer)
    assert needed_variables(connector_files(name))


def test_no_two_connectors_share_a_label():
    project = ready_made()
    schemas = [ProjectMappings(project, name).layout.elements for name in ["news", *NAMES]]
    labels = [{node.label for node in node_types_of(own)} - {"_Record", "User", "Team"} for own in schemas]
    assert sum(map(len, labels)) == len(set().union(*labels))


def test_rss(site, bench, connect):
    feed = """<rss xmlns:d="http://purl.org/dc/elements/1.1/" xmlns:a="http://www.w3.org/2005/Atom"><channel>
    <a:link href="self"/><title>Tides</title><link>https://example.org/</link>
    <item><link>L1</link><guid>G1</guid><d:creator>writer1</d:creator><author>w@example.org</author>
      <category>sea</category><category>moon</category><pubDate>Mon, 03 Jun 2024 10:00:00 +0200</pubDate></item>
    <item><title>T2</title><guid/><link>L2</link><author>writer2</author></item>
    <item><title>Caf&eacute;</title></item></channel></rss>"""
    run = connect("rss", RSS_URL=bench.serve(lambda _: feed).url)

    assert run()["created"] == 3
    assert site.column("MATCH (i:RssItem)-->(:RssFeed {title: 'Tides'}) RETURN i.id") == ["Café", "G1", "L2"]
    assert site.edges("WROTE") == [("writer1", "G1"), ("writer2", "L2")]
    assert site.edges("IN_CATEGORY") == [("G1", "moon"), ("G1", "sea")]
    assert site.column("MATCH (i:RssItem {id: 'G1'}) RETURN i.published.hour") == [8]


def test_atom(site, bench, connect):
    updated = "<updated>2024-06-03T10:00:00Z</updated>"
    feed = f"""<feed xmlns="http://www.w3.org/2005/Atom"><id>F</id><author><name>desk</name></author>
    <entry><id>1</id>{updated}<link rel="edit" href="E"/><link href="A"/><category term="sea"/>
      <author><name>writer1</name></author></entry>
    <entry><id>2</id>{updated}<source><author><name>agency</name></author></source></entry>
    <entry><id>3</id>{updated}</entry></feed>"""
    connect("atom", ATOM_URL=bench.serve(lambda _: feed).url)()

    assert site.edges("WROTE") == [("agency", "2"), ("desk", "3"), ("writer1", "1")]
    assert site.edges("IN_FEED") == [("1", "F"), ("2", "F"), ("3", "F")]
    assert pairs(site, "(e:AtomEntry)-->(c:AtomCategory)", "e.link", "c.term") == [["A", "sea"]]


def test_jira(site, bench, connect):
    def issue(id, **fields):
        return {"id": id, "key": f"SEA-{id}", "fields": {"updated": "2024-06-03T12:00:00.000+0200"} | fields}

    blocks = {"type": {"inward": "is blocked by", "outward": "blocks"}}
    one = issue("1", reporter={"accountId": "a1"}, issuelinks=[blocks | {"outwardIssue": {"id": "2"}}], labels=["x"])
    two = issue("2", assignee=None, parent={"id": "1"}, issuelinks=[blocks | {"inwardIssue": {"id": "1"}}])
    pages = {None: {"issues": [one], "nextPageToken": "n", "isLast": False}, "n": {"issues": [two], "isLast": True}}
    server = bench.serve(lambda asked: pages[asked.query.get("nextPageToken")])
    run = connect("jira", JIRA_URL=server.url, JIRA_EMAIL="w@example.org", JIRA_TOKEN="t", JIRA_PROJECT="SEA")
    run()
    run()

    assert site.column("MATCH (a)-[e:LINKS_TO]->(b) RETURN [a.key, e.kind, b.key]") == [["SEA-1", "blocks", "SEA-2"]]
    assert site.edges("CHILD_OF") + site.edges("REPORTED") == [("2", "1"), ("a1", "1")]
    jql = 'project = "SEA" AND updated >= {} ORDER BY created ASC'
    assert [server.asked[at].query["jql"] for at in (0, -1)] == [jql.format(0), jql.format(1717408200000)]


def test_nobody_reads_jira_issues_until_a_variable_names_readers(site, bench):
    old = {"id": "1", "fields": {"summary": "Tide table", "updated": "2020-01-01T12:00:00.000+0000"}}
    new = {"id": "2", "fields": {"summary": "Other", "updated": "2024-01-01T12:00:00.000+0000"}}
    server = bench.serve(
        lambda asked: {"issues": [old, new] if ">= 0 " in asked.query["jql"] else [new], "isLast": True}
    )
    jira = Connected(site, "jira", JIRA_URL=server.url, JIRA_EMAIL="e", JIRA_TOKEN="t", JIRA_PROJECT="SEA")

    def readers(**variables):
        jira.variables |= variables
        jira.poll()
        return [login for login, found in jira.findable("tide", [None, "kim", "lee"], "summary").items() if found]

    assert readers() == []
    assert readers(JIRA_READERS="kim, lee") == ["kim", "lee"]
    assert readers(JIRA_READERS="lee") == ["lee"]
    assert readers(JIRA_PUBLIC="true") == [None, "kim", "lee"]


def test_pubmed(site, connect):
    def articles(title, day):
        return f"""<PubmedArticleSet><PubmedArticle><MedlineCitation><PMID Version="1">1</PMID>
        <DateRevised><Year>2024</Year><Month>06</Month><Day>{day}</Day></DateRevised><Article>
        <Journal><JournalIssue><PubDate><MedlineDate>1998 Dec-1999 Jan</MedlineDate></PubDate></JournalIssue></Journal>
        <ArticleTitle>{title}</ArticleTitle>
        <Abstract><AbstractText>Aim.</AbstractText><AbstractText>Result.</AbstractText></Abstract>
        <AuthorList><Author><LastName>One</LastName><ForeName>Writer</ForeName></Author>
        <Author><CollectiveName>The Group</CollectiveName></Author></AuthorList></Article>
        <MeshHeadingList><MeshHeading><DescriptorName UI="D1">Tides</DescriptorName></MeshHeading></MeshHeadingList>
        </MedlineCitation><PubmedData><ReferenceList><Reference><ArticleIdList><ArticleId IdType="doi">d</ArticleId>
        <ArticleId IdType="pubmed">2</ArticleId></ArticleIdList></Reference></ReferenceList></PubmedData>
        </PubmedArticle><DeleteCitation><PMID>9</PMID></DeleteCitation></PubmedArticleSet>"""

    site.write("files/1.xml", articles("On <i>tides</i>", "09"))
    site.write("files/2.xml", articles("An older title", "03"))
    connect("pubmed", PUBMED_FILES="files")()

    found = site.column("MATCH (a)-[:CITES]->(b) RETURN [a.title, a.year, a.abstract, a.doi, b.pmid]")
    assert found == [["On tides", 1998, ["Aim.", "Result."], None, "2"]]
    assert site.column("MATCH (n:PubMedAuthor|PubMedTopic) RETURN n.name") == ["The Group", "Tides", "Writer One"]


def test_dblp(site, connect):
    dump = """<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE dblp SYSTEM "dblp.dtd"><dblp>
    <article key="j/1" mdate="2024-06-03"><author orcid="0">Pr&uuml;fer</author><journal>J</journal></article>
    <inproceedings key="c/2" mdate="2024-06-03"><author>Prüfer</author><booktitle>C</booktitle></inproceedings>
    </dblp>"""
    (site.folder / "dblp.xml.gz").write_bytes(gzip.compress(dump.encode("latin-1")))
    connect("dblp", DBLP_FILE="dblp.xml.gz")()

    assert pairs(site, "(p:DblpPerson)", "p.name", "p.orcid") == [["Prüfer", "0"]]
    assert pairs(site, "()-[:WROTE]->(w)-->(v)", "w.kind", "v.name") == [["article", "J"], ["inproceedings", "C"]]


def test_stackexchange(site, connect):
    active = 'LastActivityDate="2024-06-03T10:00:00.123"'
    posts = f"""\ufeff<posts><row Id="1" AcceptedAnswerId="2" Tags="&lt;c++&gt;&lt;sea&gt;" {active}/>
    <row Id="2" ParentId="1" OwnerUserId="-1" {active}/><row Id="3" Tags="|sea|" {active}/></posts>"""
    site.write("dump/Posts.xml", posts)
    site.write("dump/Users.xml", '<users><row Id="-1" DisplayName="Community"/></users>')
    connect("stackexchange", STACKEXCHANGE_DUMP="dump")()

    assert site.edges("TAGGED") == [(1, "c++"), (1, "sea"), (3, "sea")]
    assert site.edges("ANSWERS") + site.edges("ACCEPTED") == [(2, 1), (1, 2)]
    assert pairs(site, "(u:StackUser)-[:POSTED]->(p)", "u.name", "p.id") == [["Community", 2]]
