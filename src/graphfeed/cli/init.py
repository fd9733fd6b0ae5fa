from argparse import Namespace
from pathlib import Path
from typing import Any

from graphfeed.cli.common import Commands, add_command
from graphfeed.cli.display import printable, table
from graphfeed.errors import ProjectError
lazy from graphfeed.config.base import ConfigError
lazy from graphfeed.config.project import Project
lazy from graphfeed.config.settings import check_name
lazy from graphfeed.connectors.ready_made import connector_files, needed_variables, ready_made
lazy from graphfeed.ops.init.draft import Draft, InitOptions, draft
lazy from graphfeed.ops.init.scaffold import add_files, project_in

_SAMPLE_OPTIONS = ("name", "records", "key", "token", "header", "encoding", "dtd")


def add(commands: Commands) -> None:
    parser = add_command(commands, "init", run, "write a project, or add to one, from a sample")
    either: Any = parser.add_mutually_exclusive_group(required=True)
    either.add_argument("source", nargs="?", metavar="FILE_OR_URL", help="a sample of the source")
    connector = either.add_argument("--from", dest="connector", metavar="NAME", help="copy a ready-made connector")
    connector.completer = lambda **_: list(ready_made().consumers)
    parser.add_argument("--name", help="of the producer and the consumer")
    parser.add_argument("--records", metavar="PATH", help="where the records are in the sample")
    parser.add_argument("--key", action="append", metavar="FIELD", help="what identifies a record; may be repeated")
    parser.add_argument("--token", metavar="VARIABLE", help="the variable that holds the API's bearer token")
    parser.add_argument("--header", metavar="NAME", help="send the token in this header instead")
    parser.add_argument("--encoding", metavar="NAME", help="such as cp1251")
    parser.add_argument("--dtd", type=Path, metavar="FILE", help="defines the XML's entities")


def run(arguments: Namespace) -> None:
    guesses: list[tuple[str, str]] = []
    try:
        project = project_in(arguments.folder)
        if arguments.connector:
            if any(getattr(arguments, option) for option in _SAMPLE_OPTIONS):
                raise ProjectError("--from copies a connector as it is; drop the other options, and edit the copy")
            files = connector_files(arguments.connector)
            variables = dict.fromkeys(needed_variables(files), "")
        else:
            drafted = _draft_from_sample(arguments, project)
            files, variables, guesses = drafted.files, drafted.variables, drafted.guesses
        written = add_files(arguments.folder, files)
    except OSError as error:
        raise ProjectError(f"{error.filename}: {error.strerror}; check the path and its permissions") from None
    except ConfigError as error:
        raise ProjectError(str(error)) from None
    if guesses:
        table(["guessed", ""], guesses)
        print()
    print(f"Wrote {', '.join(file for file in written if not file.startswith('.'))}.")
    if unset := [name for name in variables if name not in project.variables]:
        print("Export these variables, or put them in .env:")
        for name in unset:
            print(printable(f"  {name}  {variables[name]}").rstrip())
    command = "graphfeed" if arguments.folder == Path() else f"graphfeed -C {arguments.folder}"
    print(f"Next: `{command} preview`, then `{command} run --once`.")


def _draft_from_sample(arguments: Namespace, project: Project) -> Draft:
    if arguments.header and not arguments.token:
        raise ProjectError("--header names where the token goes; add --token")
    name = check_name(arguments.name) if arguments.name else None
    options = InitOptions(arguments.records, arguments.dtd, arguments.encoding, name)
    options.key, options.token, options.header = arguments.key or [], arguments.token, arguments.header
    return draft(arguments.source, project, options)
