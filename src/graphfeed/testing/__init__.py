"""Fixtures and checks for tests of graphfeed projects."""

from typing import TYPE_CHECKING

from graphfeed.util.lazy import exports

_MODULES = {
    "check_connector": "testing.conformance",
    "Mapped": "testing.mappings",
    "map_record": "testing.mappings",
    "Sandbox": "testing.sandbox",
}

if TYPE_CHECKING:
    from graphfeed.testing.conformance import check_connector as check_connector
    from graphfeed.testing.mappings import Mapped as Mapped
    from graphfeed.testing.mappings import map_record as map_record
    from graphfeed.testing.sandbox import Sandbox as Sandbox
else:
    __all__ = sorted(_MODULES)
    __getattr__ = exports(__name__, _MODULES)
