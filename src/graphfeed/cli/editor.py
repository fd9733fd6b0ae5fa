from argparse import Namespace

from graphfeed.cli.common import Commands, add_command, load_project
lazy from graphfeed.config import editor_schemas


def add(commands: Commands) -> None:
    add_command(commands, "editor", run, "write JSON Schemas of the project files, for editors")


def run(arguments: Namespace) -> None:
    folder = load_project(arguments).folder
    (folder / editor_schemas.FOLDER).mkdir(exist_ok=True)
    for file, text in editor_schemas.schema_files().items():
        (folder / file).write_text(text, encoding="utf-8")
        print(file)
