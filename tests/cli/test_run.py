"""`run` and the other commands that need servers."""

import json
import os
import pty
import re
import signal
import subprocess
import sys

import psutil

from graphfeed.kafka.cluster import Cluster
from graphfeed.testing.sandbox import Sandbox
from tests.cli.in_process import call
from tests.support import ARTICLES, article, wait_for

COUNT = "MATCH (a:Article) RETURN count(a)"


def workers(process):
    """The processes that run jobs: forks of the command, or else of its fork server."""
    command = psutil.Process(process.pid)
    forks = [child for child in command.children() if child.cmdline() == command.cmdline()]
    return forks + [worker for child in command.children() for worker in child.children()]


def test_run_once_ends_with_counts_and_a_second_run_changes_nothing(site):
    site.news().records([article(n, author="ann") for n in range(30)])
    first = site.command("run", "--once").stdout
    before = site.sandbox.query("MATCH (n:Article|Author) RETURN n ORDER BY elementId(n)")

    assert re.search(r"producer articles: 30 read, 30 sent in [\d.]+ s \([\d,]+ records/s\)", first)
    assert "consumer news: 30 read, 30 created" in first
    assert "consumer news: 0 read in" in site.command("run", "--once").stdout
    assert site.sandbox.query("MATCH (n:Article|Author) RETURN n ORDER BY elementId(n)") == before


def test_an_interrupted_run_has_failed_even_if_it_rejected_records(site):
    site.news().records([article(1), article(2, year="rejected")])
    interrupt_after_the_read = """
        import os, signal
        from graphfeed.producer.session import Session
        poll = Session.poll
        def interrupted(*arguments):
            poll(*arguments)
            os.kill(os.getpid(), signal.SIGINT)
        Session.poll = interrupted
    """
    run = site.start("produce", "--once", code=interrupt_after_the_read)
    assert run.wait(60) == 1
    assert "1 record was rejected" in run.output()
    assert "stopped before the end" in run.output()


def test_run_restarts_killed_children_and_stops_on_sigterm(site):
    site.news().write("graphfeed.yaml", "name: site\nkafka: {session.timeout.ms: 2000}")
    site.records([article(1)])
    run = site.start("run")
    wait_for(lambda: site.column(COUNT) == [1])
    for worker in workers(run):
        worker.kill()
    site.records([article(1), article(2)])
    wait_for(lambda: site.column(COUNT) == [2])

    family = psutil.Process(run.pid).children(recursive=True)
    run.terminate()
    assert run.wait(60) == 0
    assert run.output().count("starting it again") == 2
    wait_for(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in family))


def test_children_do_not_outlive_a_killed_run(site):
    site.news().records([article(1)])
    run = site.start("run")
    wait_for(lambda: site.column(COUNT) == [1])
    children = workers(run)
    run.send_signal(signal.SIGKILL)
    assert len(children) == 2
    wait_for(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in children))


def test_one_failing_source_does_not_stop_the_others(site):
    site.news().records([article(1)])
    site.producer("lost", ARTICLES.replace("articles.jsonl", "lost.jsonl"))
    site.consumer("lost", "map: {lost: {node: LostTopic}}")
    assert "lost.jsonl" in site.command("run", "--once", status=1).stderr
    assert site.column(COUNT) == [1]


def test_progress_shows_on_a_terminal(site):
    site.news().records([article(n) for n in range(3000)])
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "graphfeed", "run", "--once"]
    process = subprocess.Popen(line, cwd=site.folder, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal:
        try:
            while chunk := terminal.read(4096):
                shown += chunk
        except OSError:
            pass
    assert process.wait() == 0
    assert b"3,000 read" in shown


def test_query_reads_and_writes_only_when_told_to(site):
    assert "--write" in call(site, "query", "CREATE (:Note {text: 'a'})", status=2).stderr
    call(site, "query", "--write", "CREATE (:Note {text: 'a\u001b[2J', at: date('2024-06-03')})")

    statement = "MATCH (n:Note) RETURN n.text AS text, n.at AS at"
    assert call(site, "query", statement).stdout == "text      at\na\\x1b[2J  2024-06-03\n"
    assert json.loads(call(site, "query", statement, "--json").stdout) == {"text": "a\x1b[2J", "at": "2024-06-03"}
    assert "Invalid input" in call(site, "query", "MATCH MATCH", status=2).stderr


def test_the_demo_shows_a_change_arriving(site):
    output = site.command("demo").stdout
    assert "1,000 articles" in output
    assert re.search(r"reached the graph in \d+ ms", output)
    assert site.column("MATCH (a:Article) WHERE NOT (a)<-[:WROTE]-(:Author) RETURN a") == []


def test_the_plug_in_gives_each_test_its_own_topics_and_a_clean_graph(site, graphfeed_servers):
    site.news().load([article(1)])
    other = Sandbox(graphfeed_servers.variables)
    assert other.query("MATCH (n) RETURN n") == []
    assert other.run(other.project(site.folder)).counts["created"] == 1
    other.close()


def test_each_process_imports_the_projects_code_itself(site):
    """A connection that a module opens must not be shared by way of a fork."""
    code = """
        import os
        IMPORTED_BY = os.getpid()
        def read():
            yield {"id": "1", "own": IMPORTED_BY == os.getpid()}
    """
    site.write("feed.py", code)
    site.producer("articles", "python: feed:read\nkey: id\nfields: {id: string, own: bool}")
    site.consumer("news", "map: {articles: {node: Article, set: [own]}}")
    site.command("run", "--once")
    assert site.column("MATCH (a:Article) RETURN a.own") == [True]


def test_a_project_that_fails_its_check_starts_no_job(site):
    site.news(consumer="map: {articles: {node: Article, set: [titel]}}").records([article(1)])
    assert 'did you mean "title"' in site.command("run", "--once", status=2).stderr
    assert Cluster(site.project).layout(site.project.topic("articles")) is None


def test_a_command_that_has_threads_runs_its_jobs_in_clean_processes(site):
    site.news().records([article(1)])
    code = """
        import os, threading
        os.register_at_fork(before=lambda: print("forked", flush=True))
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    """
    run = site.start("run", "--once", code=code)
    assert run.wait(90) == 0
    assert "forked" not in run.output()
    assert site.column(COUNT) == [1]
