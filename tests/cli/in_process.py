"""Runs `graphfeed` in the test's own process, which saves the second that a new interpreter takes to start."""

import io
import logging
import signal
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

from graphfeed.cli.main import main


def call(site, *arguments, status=0):
    """As `Site.command`. Use that for a test of processes, signals or what a library prints."""
    with ExitStack() as restore, redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        restore.enter_context(patch.multiple(logging.getLogger("graphfeed"), handlers=[], propagate=True))
        for number in (signal.SIGINT, signal.SIGTERM):
            restore.callback(signal.signal, number, signal.getsignal(number))
        try:
            exit_status = main(["-C", str(site.folder), *map(str, arguments)])
        except SystemExit as usage_error:
            exit_status = usage_error.code
    done = SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())
    assert exit_status == status, done
    assert "Traceback" not in done.stderr
    assert "unexpected" not in done.stderr, done.stderr
    return done
