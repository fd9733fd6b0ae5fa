"""Adds files to a project's folder, and creates the project if there is none."""

import os
import re
from pathlib import Path

from graphfeed.config import editor_schemas
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError


def project_in(folder: Path) -> Project:
    """Return the folder's project, or the empty one that `add_files` would create."""
    if any(folder.glob("graphfeed.y*ml")):
        return Project.load(folder)
    name = re.sub(r"[^A-Za-z0-9]+", "-", folder.resolve().name).strip("-")[:100]
    return Project(name or "project", {}, {}, folder=folder)


def add_files(folder: Path, definitions: dict[str, str]) -> list[str]:
    """Write `definitions` and any missing project files, and return the new files. A name clash writes nothing."""
    for file in definitions:
        for existing in folder.glob(f"{file.removesuffix('.yaml')}.y*ml"):
            raise ProjectError(f"{existing} exists already; move it away, or use another folder")
    if not any(folder.glob("graphfeed.y*ml")):
        settings = f'# The name prefixes the topics and consumer groups.\nname: "{project_in(folder).settings.name}"\n'
        definitions = {"graphfeed.yaml": settings} | definitions
    files = {file: editor_schemas.pointer(file) + text for file, text in definitions.items()}
    files |= {".gitignore": ".env\n"} | editor_schemas.schema_files()
    new = [file for file in files if not os.path.lexists(folder / file)]
    for file in new:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        with (folder / file).open("x", encoding="utf-8") as output:
            output.write(files[file])
    return new
