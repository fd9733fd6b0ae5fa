"""The names that a shell can complete."""

from argparse import Action, Namespace
from typing import Any


def project_names(action: Action, parsed_args: Namespace, **_: Any) -> list[str]:
    """Reads no file, so that a mistake in one does not break the shell."""
    sides = {"PRODUCER": ["producers"], "CONSUMER": ["consumers"]}.get(str(action.metavar), ["producers", "consumers"])
    folder = parsed_args.folder.expanduser()
    return sorted({file.stem for side in sides for file in (folder / side).glob("[!.]*.y*ml")})


def connector_names(**_: Any) -> list[str]:
    from graphfeed.connectors.ready_made import ready_made

    return list(ready_made().consumers)
