"""The ready-made connectors: the definitions in the repository's root, which a wheel carries inside the package."""

import re
from pathlib import Path

from graphfeed.config.base import unknown
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError


def ready_made() -> Project:
    packaged = Path(__file__).with_name("definitions")
    return Project.load(packaged if packaged.is_dir() else Path(__file__).parents[3])


def connector_files(name: str) -> dict[str, str]:
    """The text of a consumer and of its producers, by their paths in a project."""
    source = ready_made()
    if name not in source.consumers:
        raise ProjectError(unknown("connector", name, source.consumers))
    consumer = source.consumers[name]
    definitions = [*(source.producers[each] for each in consumer.data["map"]), consumer]
    return {each.where: (source.folder / each.where).read_text(encoding="utf-8") for each in definitions}


def needed_variables(files: dict[str, str]) -> list[str]:
    """The variables in these files that have no default."""
    return list(dict.fromkeys(re.findall(r"\$\{(\w+)\}", "".join(files.values()))))
