"""One job's failure stops no other job, and is shown until it is fixed."""

import json
import re

import httpx
import pytest

from graphfeed.kafka.cluster import Cluster
from tests.cli.in_process import call
from tests.support import ARTICLES, article, wait_for

COUNT = "MATCH (a:Article) RETURN count(a)"
PYTHON_CONSUMER = "map: {articles: {node: Article, python: 'code_of_site:map_article', access: {users: readers}}}"
MAPPING = """
    import pathlib, re, sys, time

    def map_article(record, graph):
        broken = pathlib.Path(__file__).with_name("broken")
        if record["title"] == "odd" and broken.exists():
            broken.with_name("entered").touch()
            {statement}
        graph.node.set(title=record["title"])
"""
SLEEP = "time.sleep(3600)"
BACKTRACK = "re.match('(a+)+$', 'a' * 64 + 'b')"


def status_of(site, side, name):
    found = json.loads(call(site, "status", "--json").stdout)
    return next(each for each in found[side] if each["name"] == name)


def start_with_probes(site):
    run = site.start("run", "--metrics", "0")
    (address,) = wait_for(lambda: re.findall(r"http://127\.0\.0\.1:\d+", run.output()))

    def probe(path):
        assert run.poll() is None, run.output()
        return httpx.get(address + path, trust_env=False).text

    return run, probe


def broken_mapping(site, statement):
    site.write("code_of_site.py", MAPPING.format(statement=statement))
    site.write("broken", "")
    site.news(consumer=PYTHON_CONSUMER).records([article(1, title="odd"), article(2)])


def test_a_flood_in_one_producer_stops_no_other_job_and_ends_with_its_cause(site):
    site.news().records([article(1)])
    site.producer("notes", ARTICLES.replace("articles.jsonl", "notes.jsonl"))
    site.consumer("notes", "map: {notes: {node: Note}}")
    site.records([article(n, year="MMXXIV") for n in range(150)], "notes")
    run, probe = start_with_probes(site)

    wait_for(lambda: probe("/healthz") == "producer notes\n")
    assert "producer notes" in probe("/readyz")
    site.records([article(1), article(2)])
    site.records([article(n) for n in range(150)], "notes")
    wait_for(lambda: probe("/healthz") == probe("/readyz") == "ok\n")
    wait_for(lambda: site.column("MATCH (n:Article|Note) RETURN count(n)") == [152])
    assert "most records are rejected" in run.output()
    wait_for(lambda: status_of(site, "producers", "notes")["last_error"] is None)


def test_a_consumer_that_cannot_start_stops_no_other_job_and_is_shown(site, monkeypatch):
    site.news().records([article(1)])
    site.consumer("other", "graph: curiosity\nmap: {articles: {node: Note}}")
    monkeypatch.setenv("CURIOSITY_ENDPOINT", "not an address")
    monkeypatch.setenv("CURIOSITY_TOKEN", "token")
    run, probe = start_with_probes(site)

    wait_for(lambda: probe("/healthz") == "consumer other\n")
    site.records([article(1), article(2)])
    wait_for(lambda: probe("/readyz") == "consumer other\n" and site.column(COUNT) == [2])
    assert re.search("consumer other: .*CURIOSITY_ENDPOINT", call(site, "status", status=1).stdout)
    run.terminate()
    assert run.wait(60) in (1, 2)


@pytest.mark.parametrize("statement", [SLEEP, BACKTRACK])
def test_a_mapping_that_hangs_is_a_named_failure_until_it_returns(site, monkeypatch, statement):
    broken_mapping(site, statement)
    site.produce()
    monkeypatch.setenv("GRAPHFEED_MAPPING_SECONDS", "2")
    run = site.start("consume", "--once")

    assert run.wait(40) == 1
    assert "map_article has not returned for 2 s" in run.output()
    assert ("code_of_site.py:8" in run.output()) is (statement == SLEEP)
    assert "map_article has not returned" in status_of(site, "consumers", "news")["last_error"]
    if statement == SLEEP:
        (site.folder / "broken").unlink()
        site.command("consume", "--once")
        assert site.column(COUNT) == [2]
        assert status_of(site, "consumers", "news")["last_error"] is None


@pytest.mark.parametrize("statement", [SLEEP, BACKTRACK])
def test_sigterm_stops_a_consumer_whose_mapping_hangs(site, statement):
    broken_mapping(site, statement)
    site.produce()
    run = site.start("consume")
    wait_for((site.folder / "entered").exists)
    run.terminate()
    assert run.wait(15) == 0


@pytest.mark.parametrize(
    "statement", ["sys.exit('private ' + record['id'])", "raise KeyError('private 1\\ud800' * 2**21)"]
)
def test_what_a_mapping_raises_is_in_its_dead_letter_and_in_no_log(site, statement):
    broken_mapping(site, statement)
    done = site.command("run", "--once", status=3)

    assert site.column(COUNT) == [1]
    assert "code_of_site.py:8" in done.stderr
    assert "private" not in done.stderr + done.stdout
    (dead_letter,) = site.letters()
    assert "private 1" in dead_letter.reason


def test_a_source_that_calls_exit_does_not_pass_for_success(site):
    site.write("quitting.py", "import sys\ndef read():\n    yield {'id': '1'}\n    sys.exit(0)")
    site.producer("articles", "python: quitting:read\nkey: id\nfields: {id: string}")
    assert "quitting.py" in site.command("produce", "--once", status=1).stderr


def test_a_server_error_that_always_repeats_ends_the_run_and_is_shown(site):
    site.news().produce([article(1)])
    always_failing = """
        import neo4j
        from graphfeed.util import retry
        retry.SERVER_ERROR_SECONDS = 0.5
        def run(*arguments, **parameters):
            raise neo4j.exceptions.Neo4jError._hydrate_neo4j(code="Neo.DatabaseError.General.UnknownError")
        neo4j.Transaction.run = run
    """
    run = site.start("consume", "--once", code=always_failing)
    assert run.wait(40) == 1
    assert "UnknownError" in run.output().splitlines()[-1]
    assert "UnknownError" in status_of(site, "consumers", "news")["last_error"]


def test_an_outage_is_retried_past_the_limit_for_server_errors_and_is_shown_meanwhile(site):
    site.news().produce([article(1)])
    site.write("down", "")
    failing_for_a_while = """
        import neo4j, os
        from graphfeed.util import retry
        retry.SERVER_ERROR_SECONDS = 0.5
        retry.REPORT_AFTER_SECONDS = 1
        real = neo4j.Transaction.run
        def run(*arguments, **parameters):
            if os.path.exists("down"):
                raise neo4j.exceptions.Neo4jError._hydrate_neo4j(code="Neo.TransientError.General.DatabaseUnavailable")
            return real(*arguments, **parameters)
        neo4j.Transaction.run = run
    """
    run = site.start("consume", "--once", code=failing_for_a_while)
    wait_for(lambda: "DatabaseUnavailable" in (status_of(site, "consumers", "news")["last_error"] or ""), 60)
    (site.folder / "down").unlink()
    assert run.wait(60) == 0
    assert status_of(site, "consumers", "news")["last_error"] is None


def test_every_run_ends_with_status_3_while_a_dead_letter_of_its_jobs_is_open(site):
    site.news().load([article(1, year="never"), article(2, tags=["t" * 9000])])
    site.command("run", "--once", status=3)
    for command in (["produce", "--once"], ["consume", "--once"], ["replay"]):
        call(site, *command, status=3)

    site.load([article(1, year="never"), article(2, 2)])
    call(site, "consume", "--once")
    assert "1 dead letter is still open" in site.command("run", "--once", status=3).stderr
    call(site, "dlq", "clear")
    site.command("run", "--once")


def test_data_that_no_mapping_keeps_up_to_date_is_shown_and_gives_status_3(site):
    site.producer("notes", ARTICLES.replace("articles.jsonl", "notes.jsonl"))
    site.consumer("notes", "map: {notes: {node: Note}}")
    site.load([article(1)], "notes")
    (site.folder / "consumers/notes.yaml").unlink()
    site.news().records([article(1)])

    assert "graphfeed prune" in site.command("run", "--once", status=3).stderr
    assert "graphfeed prune" in status_of(site, "consumers", "news")["problems"][0]


def test_a_replay_fails_when_its_topic_is_deleted(site):
    site.news().load([article(1)])
    deleting = """
        from graphfeed import Project
        from graphfeed.kafka.cluster import Cluster
        from graphfeed.consumer.readers import TopicReader
        start = TopicReader.__init__
        def start_after_the_loss(*arguments):
            project = Project.load()
            admin = Cluster(project).admin
            for deleted in admin.delete_topics([project.topic("articles")]).values():
                deleted.result()
            start(*arguments)
        TopicReader.__init__ = start_after_the_loss
    """
    run = site.start("replay", code=deleting)
    assert run.wait(40) == 1
    assert "a topic was deleted" in run.output()


def test_a_redrive_grants_nothing_that_a_waiting_message_revokes(site):
    site.sandbox.query("CREATE CONSTRAINT titles FOR (a:Article) REQUIRE a.title IS UNIQUE")
    site.news().load([article(1)])
    site.load([article(2, title="Title 1", readers=["eve"])])
    site.produce([article(2, 2, readers=["kim"])])
    site.sandbox.query("DROP CONSTRAINT titles")

    assert "consume --once" in call(site, "dlq", "redrive", status=3).stderr
    assert site.edges("CAN_READ") == []
    site.consume()
    assert (site.edges("CAN_READ"), site.letters()) == ([("kim", "2")], [])


def test_a_consumer_goes_on_when_its_dead_letter_topic_is_lost_or_holds_junk(site):
    site.news().load([article(1)])
    run = site.start("consume")
    cluster, topic = Cluster(site.project), f"{site.project.name}._dead-letters"
    wait_for(lambda: cluster.members(site.project.group("news")))
    cluster.admin.delete_topics([topic])[topic].result()
    wait_for(lambda: cluster.layout(topic) is None)
    kafka = cluster.producer()
    kafka.produce(site.project.topic("articles"), b"junk", b"junk")
    kafka.flush()
    wait_for(site.letters, 60)

    kafka.produce(topic, b"junk", b"consumer/news/damaged")
    kafka.produce(topic, b"junk", b"foreign")
    kafka.flush()
    assert "cannot be read" in call(site, "dlq", "list").stdout
    assert call(site, "dlq", "clear").stdout == "2 cleared\n"
    assert run.poll() is None


def test_a_cleared_record_is_loaded_once_the_definition_accepts_it(site):
    site.news().load([article(1, year="MMXXIV", readers=["kim"])])
    call(site, "dlq", "clear")
    site.news(ARTICLES.replace("year: int", "year: string")).load()
    assert site.edges("CAN_READ") == [("kim", "1")]


def test_a_redrive_does_not_accept_a_lower_version(site):
    site.news().load([article(1, 5, readers=["eve"])])
    site.load([article(1, 1, readers=["kim"])])
    call(site, "dlq", "redrive", status=3)
    site.consume()
    assert site.edges("CAN_READ") == []

    site.command("run", "--once", "--accept-older")
    assert (site.edges("CAN_READ"), site.letters()) == ([("kim", "1")], [])


def test_a_replay_after_the_fix_closes_a_mappings_dead_letter(site):
    broken_mapping(site, "raise KeyError")
    site.command("run", "--once", status=3)
    broken_mapping(site, "pass")
    site.command("replay")
    assert (site.column(COUNT), site.letters()) == ([2], [])


def test_an_error_class_of_the_project_stops_no_other_job(site):
    code = """
        from graphfeed import SourceError
        class Refused(SourceError):
            def __init__(self, system, status):
                super().__init__(f"{system} answered {status}")
        def read():
            raise Refused("the shop", 503)
    """
    site.write("refusing.py", code)
    site.producer("notes", "python: refusing:read\nkey: id\nfields: {id: string}")
    site.consumer("notes", "map: {notes: {node: Note}}")
    site.news().records([article(1)])
    assert "the shop answered 503" in site.command("run", "--once", status=1).stderr
    assert site.column(COUNT) == [1]
