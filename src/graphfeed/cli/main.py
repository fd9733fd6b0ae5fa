# PYTHON_ARGCOMPLETE_OK
"""The `graphfeed` command: parses the arguments, runs a command, and turns its errors into an exit status."""

import argparse
import atexit
import gc
import logging
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any
lazy from importlib.metadata import version

lazy import argcomplete

from graphfeed.cli import logs
from graphfeed.cli.common import add_global_options
from graphfeed.errors import Crash, GraphfeedError
from graphfeed.runtime.tuning import GC_THRESHOLD

log = logging.getLogger("graphfeed")

_COMMANDS = (
    *("demo", "init", "preview", "check", "schema", "editor", "completion"),  # Set a project up.
    *("run", "produce", "consume", "replay"),  # Move records.
    *("query", "search", "export"),  # Read the graph.
    *("status", "verify", "trace", "prune", "dlq", "stack"),  # Operate a running project.
)


def main(argv: list[str] | None = None) -> int:
    # An idle `run --once` takes 0.91 CPU seconds. Each figure below is what it takes without that one setting.
    gc.set_threshold(GC_THRESHOLD)  # Imports allocate many objects and no garbage: 1.05.
    atexit.register(gc.freeze)  # This skips the garbage collection at exit: 1.41.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a spinning thread for each core: 1.07.
    arguments = _parse(argv)
    logs.configure(arguments.log_format)
    try:
        status: int | None = arguments.run(arguments)
        sys.stdout.flush()
        return status or 0
    except GraphfeedError as error:
        log.error("%s", error)
        return error.exit_status
    except KeyboardInterrupt:
        log.error("interrupted")
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Python flushes standard output at exit, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Exception, SystemExit) as error:
        log.error("%s", Crash.of(error))
    return 1


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "graphfeed",
        description="Keeps a graph in step with REST APIs and XML, through Kafka.",
        epilog="Exit status: 0 done; 1 failed; 2 wrong usage or project files; 3 done, but records were rejected.",
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version")
    add_global_options(parser, Path(), os.environ.get("GRAPHFEED_LOG_FORMAT", "text"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        import_module(f"graphfeed.cli.{name}").add(commands)
    if "_ARGCOMPLETE" in os.environ:
        argcomplete.autocomplete(parser)
    return parser.parse_args(argv)


class _ShowVersion(argparse.Action):
    """Unlike argparse's own action, this looks the version up only when asked, because that is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print("graphfeed", version("graphfeed"))
        parser.exit()
