"""The command line's help, options and shell completion."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from graphfeed.graph.model.changes import LoadFilter
from graphfeed.runtime.jobs import Job
from tests.cli.in_process import call
from tests.support import Site


def test_help_imports_no_slow_library(offline):
    slow = {"confluent_kafka", "httpx", "msgspec", "neo4j", "numpy", "pydantic", "rich"}
    code = f"import atexit, sys; atexit.register(lambda: print('imported:', sorted({slow} & set(sys.modules))))"
    process = offline.start("--help", code=code)
    assert process.wait(30) == 0
    assert "completion" in process.output()
    assert process.output().endswith("imported: []\n")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("-C p run ", "rss"), ("produce -C p ", "rss_items"), ("init --from ji", "jira"), ("prev", "preview")],
)
def test_bash_completes_commands_and_names(tmp_path, typed, offered):
    site = Site(tmp_path / "p")
    call(site, "init", "--from", "rss")
    script = call(site, "completion", "bash").stdout
    script += '\n_python_argcomplete graphfeed 2>/dev/null; echo "${COMPREPLY[@]}"'
    line = f"graphfeed {typed}"
    variables = os.environ | {"COMP_LINE": line, "COMP_POINT": str(len(line)), "COMP_TYPE": "9"}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-c", script], env=variables, cwd=tmp_path, capture_output=True, text=True)

    assert [word for word in done.stdout.split() if not word.startswith("-")] == [offered]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("produce --once --full", [Job("producer", "articles", once=True, full=True)]),
        ("consume --workers 2", [Job("consumer", "news", worker=1), Job("consumer", "news", worker=2)]),
        ("run --accept-older", [Job("producer", "articles", accept_older=True), Job("consumer", "news")]),
        (
            "replay --from 1970-01-01T00:00:01Z --include-nodes Article,Tag",
            [Job("replay", "news", once=True, load_filter=LoadFilter(frozenset({"Article", "Tag"})), since=1_000_000)],
        ),
    ],
)
def test_each_command_turns_its_options_into_jobs(offline, monkeypatch, arguments, expected):
    run_jobs = Mock(return_value=0)
    monkeypatch.setattr("graphfeed.cli.run.run_jobs", run_jobs)
    call(offline.news(), *arguments.split())
    assert run_jobs.call_args.args[1] == expected
