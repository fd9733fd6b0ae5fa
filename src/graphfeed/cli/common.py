"""The options that several commands share, and the choice of a project's producers and consumers by name."""

import argparse
import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

lazy from graphfeed.config.project import Project

log = logging.getLogger(__name__)

type Commands = argparse._SubParsersAction[ArgumentParser]

REJECTED = 3
"""The exit status of a command that finished, but left the graph different from the source."""


def add_global_options(parser: ArgumentParser, folder: Any, log_format: str) -> None:
    parser.add_argument("-C", dest="folder", type=Path, default=folder, help="the project's folder")
    parser.add_argument("--log-format", choices=["text", "json"], default=log_format, help="of standard error")


def add_command(
    commands: Commands, name: str, run: Callable[[Namespace], int | None], text: str, names: str = ""
) -> ArgumentParser:
    """With `names` ("PRODUCER", "CONSUMER", or "NAME" for both), the command takes a list of such names."""
    parser = commands.add_parser(name, help=text, description=text)
    parser.set_defaults(run=run)
    # These may also follow the command. SUPPRESS keeps a value that was given before it.
    add_global_options(parser, argparse.SUPPRESS, argparse.SUPPRESS)
    if names:
        argument: Any = parser.add_argument("names", nargs="*", metavar=names, help="default: the whole project")
        argument.completer = _complete_names
    return parser


def add_group(commands: Commands, name: str, text: str) -> Commands:
    return commands.add_parser(name, help=text, description=text).add_subparsers(required=True, metavar="COMMAND")


def add_flag(parser: ArgumentParser, name: str, text: str) -> None:
    parser.add_argument(name, action="store_true", help=text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("expected a whole number from 1 up")
    return int(text)


def _complete_names(action: argparse.Action, parsed_args: Namespace, **_: Any) -> list[str]:
    """Lists the files without reading them, so that an invalid file does not break shell completion."""
    sides = {"PRODUCER": ["producers"], "CONSUMER": ["consumers"]}.get(str(action.metavar), ["producers", "consumers"])
    folder = parsed_args.folder.expanduser()
    return sorted({file.stem for side in sides for file in (folder / side).glob("[!.]*.y*ml")})


def load_project(arguments: Namespace) -> Project:
    return Project.load(arguments.folder)


def select_usable(project: Project, names: list[str]) -> tuple[list[str], list[str]]:
    """As `Project.select`, but without names it skips, with a warning, the consumers that lack a variable."""
    if names:
        return project.select(names)
    usable = list(project.usable_consumers())
    for name in project.consumers:
        if name not in usable:
            log.warning("consumer %s is left out, since one of its variables is not set", name)
    return list(project.producers), usable
