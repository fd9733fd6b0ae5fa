"""Building a source from its definition."""

import subprocess
import sys

import pytest
from pydantic import ValidationError

from graphfeed.config.base import ConfigError


@pytest.mark.parametrize(
    ("http", "message"),
    [
        ({"paginate": "link_headers"}, 'did you mean "link_header"'),
        ({"paginate": {"token": "next"}}, "`token` and `param` go together"),
        ({"paginate": {"page": "p", "offset": "o"}}, "exactly one of"),
        ({"cursor": {"field": "update", "param": "s"}}, 'did you mean "updated"'),
        ({"cursor": {"field": "id", "param": "s"}}, "timestamp, date or int"),
        ({"cursor": {"field": "updated", "param": "s", "start": "soon"}}, "expected a time"),
        ({"cursor": {"field": "updated", "param": "s", "start": "2024-01-01"}}, "cannot tell what was deleted"),
        ({"params": {"a": "{{typo}}"}}, 'unknown placeholder "typo"'),
        ({"auth": {"bearer": "a\nb"}}, "one line"),
        ({"rate": "fast"}, "expected a rate"),
        ({"children": {"c": {"url": "http://{{host}}/x"}}}, "a fixed host"),
        ({"children": {"c": {"url": "/x", "body": {"query": '{a(id: "{{id}}")}'}}}}, "pass it in `variables`"),
    ],
)
def test_a_wrong_definition_is_refused_before_any_request(bench, http, message):
    server = bench.serve(lambda _: [])
    with pytest.raises((ConfigError, ValidationError), match=message):
        bench.source(server.url, {"delete_missing": True}, **http)
    assert not server.asked


def test_building_a_source_does_not_load_httpx():
    code = "import sys, graphfeed.sources.http.source; print('httpx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
