import logging

import pytest

from graphfeed.errors import GraphfeedError
from graphfeed.graph.backends.neo4j.connection import Connection


def test_the_driver_logs_for_the_host_program_but_not_for_graphfeed(sandbox, caplog):
    caplog.set_level(logging.DEBUG, "neo4j")
    connection = Connection({}, driver=sandbox.driver)
    connection.ask("RETURN $value", value="a record's value")
    with pytest.raises(GraphfeedError):
        connection.ask("RETURN date($value)", value="a record's value")
    sandbox.driver.execute_query("RETURN 'the host program'")
    assert "a record's value" not in caplog.text
    assert "the host program" in caplog.text
