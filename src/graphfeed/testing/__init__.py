"""Fixtures and checks for tests of graphfeed projects."""

lazy from graphfeed.testing.conformance import check_connector
lazy from graphfeed.testing.mappings import Mapped, map_record
lazy from graphfeed.testing.sandbox import Sandbox

__all__ = ["Mapped", "Sandbox", "check_connector", "map_record"]
