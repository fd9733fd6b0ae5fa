# PYTHON_ARGCOMPLETE_OK
"""The `graphfeed` command. Each command's module is imported only when it runs, which keeps start-up short."""

import atexit
import gc
import logging
import os
import sys

from graphfeed.cli import logs
from graphfeed.cli.arguments import build_parser
from graphfeed.errors import GraphfeedError
from graphfeed.runtime.tuning import preload

log = logging.getLogger("graphfeed")


def main(argv: list[str] | None = None) -> int:
    # Imports make many objects and no garbage.
    gc.set_threshold(100_000)
    # Nor is there any use in collecting them just before the process ends.
    atexit.register(gc.freeze)
    # NumPy would start a thread for each core in every process, and each spins while the imports go on.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    parser = build_parser()
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        argcomplete.autocomplete(parser)
    arguments = parser.parse_args(argv)
    logs.configure(arguments.log_format)
    module, function = f"graphfeed.cli.{arguments.handler}".split(":")
    try:
        preload([module])
        status: int | None = getattr(sys.modules[module], function)(arguments)
        sys.stdout.flush()
    except GraphfeedError as error:
        log.error("%s", error)
        return error.exit_status
    except KeyboardInterrupt:
        log.error("interrupted")
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Exception, SystemExit) as error:
        from graphfeed.runtime.crash import Crash

        log.error("%s", Crash.of(error))
        return 1
    return status or 0
