"""The former home of the `schema` command, from which tests/avro/test_evolution.py still imports it."""

from graphfeed.cli.schema import run as schema

__all__ = ["schema"]
