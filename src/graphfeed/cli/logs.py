"""Logs go to standard error, as text or as JSON Lines."""

import json
import logging
import sys
from datetime import UTC, datetime

from graphfeed.cli.display import printable


class _Handler(logging.Handler):
    """Looks `sys.stderr` up for each line, because the progress display replaces it while it is shown."""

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


def configure(log_format: str) -> None:
    logger = logging.getLogger("graphfeed")
    logger.handlers, logger.propagate = [_Handler(log_format == "json")], False
    logger.setLevel(logging.INFO)
