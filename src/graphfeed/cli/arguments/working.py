"""Commands that move records."""

import argparse
from typing import Any

from graphfeed.cli.arguments.base import command, flag, positive


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    host = host.strip("[]")
    if not port.isdecimal() or int(port) > 65535 or (colon and not host):
        raise argparse.ArgumentTypeError("expected a port, or a host and a port such as 0.0.0.0:9464")
    return host or "127.0.0.1", int(port)


def add(commands: Any) -> None:
    run = command(commands, "run", "work:run", "run consumers and the producers they read", "CONSUMER")
    produce = command(commands, "produce", "work:produce", "run producers alone", "PRODUCER")
    consume = command(commands, "consume", "work:consume", "run consumers alone", "CONSUMER")
    replay = command(commands, "replay", "work:replay", "map the topics again, without calling sources", "CONSUMER")
    replay.add_argument("--from", dest="since", metavar="TIME", help="only messages sent since then, or in the last 2h")
    for parser in (run, produce, consume):
        flag(parser, "--once", "work to the end, then exit")
        text = "serve /metrics, /healthz and /readyz here; HOST defaults to 127.0.0.1"
        parser.add_argument("--metrics", type=_address, metavar="[HOST:]PORT", help=text)
    for parser in (run, produce):
        flag(parser, "--full", "read from the start, whatever the cursor says")
        flag(parser, "--allow-deletes", "let one full read delete any number of records")
        flag(parser, "--accept-older", "let one full read replace records with lower versions")
    for parser in (run, consume):
        parser.add_argument("--workers", type=positive, default=1, metavar="N", help="processes for each consumer")
    for parser in (run, consume, replay):
        parser.add_argument("--include-nodes", metavar="LABEL,...", help="write only these labels")
        parser.add_argument("--include-relationships", metavar="TYPE,...", help="write only these edge types")
