# PYTHON_ARGCOMPLETE_OK
"""The `graphfeed` command: parses the arguments, runs a command, and turns its errors into an exit status."""

import argparse
import atexit
import gc
import json
import logging
import os
import sys
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any
lazy from importlib.metadata import version

lazy import argcomplete

from graphfeed.cli.common import add_global_options
from graphfeed.cli.display import printable
from graphfeed.errors import Crash, GraphfeedError
from graphfeed.runtime.tuning import GC_THRESHOLD

log = logging.getLogger("graphfeed")

_COMMANDS = (
    *("demo", "init", "preview", "check", "schema", "editor", "completion"),  # Set a project up.
    "run",  # Move records. This module also has `produce`, `consume` and `replay`.
    *("query", "search", "export"),  # Read the graph.
    *("status", "verify", "trace", "prune", "dlq", "stack"),  # Operate a running project.
)


def main(argv: list[str] | None = None) -> int:
    # An idle `run --once` takes 0.91 CPU seconds. Each figure below is the time without that one setting.
    gc.set_threshold(GC_THRESHOLD)  # Imports allocate many objects and no garbage: 1.05.
    atexit.register(gc.freeze)  # This skips the garbage collection at exit: 1.41.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a spinning thread for each core: 1.07.
    arguments = _parse(argv)
    log.handlers, log.propagate = [_LogHandler(as_json=arguments.log_format == "json")], False
    log.setLevel(logging.INFO)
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
    """Unlike argparse's own action, this looks the version up only when asked, which saves `--help` 28 ms."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print("graphfeed", version("graphfeed"))
        parser.exit()


class _LogHandler(logging.Handler):
    """Writes text or JSON Lines. It looks `sys.stderr` up for each line, because the progress bars replace it."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        job, message = getattr(record, "job", None), record.getMessage()
        if self._as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            line = json.dumps({"time": time, "level": record.levelname.lower(), "job": job, "message": message})
        else:
            text = f"{job}: {message}" if job else message
            line = "\n".join(map(printable, text.split("\n")))
        print(line, file=sys.stderr, flush=True)
