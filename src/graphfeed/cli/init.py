"""init, editor and completion."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from graphfeed.cli.display import table
from graphfeed.cli.logs import printable
from graphfeed.config import editor_schemas
from graphfeed.config.base import ConfigError
from graphfeed.config.project import Project
from graphfeed.config.settings import check_name
from graphfeed.connectors.ready_made import connector_files, needed_variables
from graphfeed.errors import ProjectError
from graphfeed.ops.init.scaffold import add_files, project_in

if TYPE_CHECKING:
    from graphfeed.ops.init.draft import Draft

_SAMPLE_OPTIONS = ("name", "records", "key", "token", "header", "encoding", "dtd")


def init(arguments: Namespace) -> None:
    guesses: list[tuple[str, str]] = []
    try:
        project = project_in(arguments.folder)
        if arguments.connector:
            if any(getattr(arguments, option) for option in _SAMPLE_OPTIONS):
                raise ProjectError("--from copies a connector as it is; drop the other options, and edit the copy")
            files = connector_files(arguments.connector)
            variables = dict.fromkeys(needed_variables(files), "")
        else:
            drafted = _from_sample(arguments, project)
            files, variables, guesses = drafted.files, drafted.variables, drafted.guesses
        written = add_files(arguments.folder, files)
    except OSError as error:
        raise ProjectError(f"{error.filename}: {error.strerror}; check the path and its permissions") from None
    except ConfigError as mistake:
        raise ProjectError(str(mistake)) from None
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


def _from_sample(arguments: Namespace, project: Project) -> "Draft":
    from graphfeed.ops.init.draft import Wishes, draft

    if arguments.header and not arguments.token:
        raise ProjectError("--header names where the token goes; add --token")
    wishes = Wishes(arguments.records, arguments.dtd, arguments.encoding, arguments.name and check_name(arguments.name))
    wishes.key, wishes.token, wishes.header = arguments.key or [], arguments.token, arguments.header
    return draft(arguments.source, project, wishes)


def editor(arguments: Namespace) -> None:
    folder = Project.load(arguments.folder).folder
    (folder / editor_schemas.FOLDER).mkdir(exist_ok=True)
    for file, text in editor_schemas.schema_files().items():
        (folder / file).write_text(text, encoding="utf-8")
        print(file)


def completion(arguments: Namespace) -> None:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["graphfeed"], shell=arguments.shell))
