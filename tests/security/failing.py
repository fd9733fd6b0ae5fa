"""Helpers that make commands fail. Every made-up secret in these tests contains SECRET."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.support import Site

SECRET = "s3cr3t"


def closed_ports(count):
    """Loopback ports on which nothing listens: they are bound, and then released."""
    with ExitStack() as listeners:
        sockets = [listeners.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def failures(site, commands, status=1, **variables):
    """Run the commands as parallel processes, and return the single line of error that each must print."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda command: failure(Site.command, site, command, status, **variables), commands))


def failure(run, site, command, status, **variables):
    arguments = ["RETURN 1"] if command == "query" else []
    done = run(site, command, *arguments, status=status, **variables)
    assert SECRET not in done.stdout + done.stderr
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr
