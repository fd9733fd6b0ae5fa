"""Requests and fields take values from the objects that `each` lists."""

import pytest

from graphfeed.config.base import ConfigError
from tests.sources.http.mock_http import Answer, attempt, poll, stamp, table

CURSOR = {"cursor": {"field": "updated", "param": "since"}, "paginate": {"page": "page"}}
PRIVATE = {"from": "repo", "path": "private", "type": "bool"}
FIELDS = {"fields": {"id": "string", "private": PRIVATE, "updated": "timestamp"}}


class Forge:
    """Each repository has an old issue and a new one."""

    def __init__(self, bench):
        self.bench, self.broken = bench, set()
        self.repos = [{"id": id, "owner": {"login": login}, "private": False} for id, login in enumerate("ab")]
        self.server = bench.serve(self.answer)

    def answer(self, asked):
        login = asked.path.split("/")[1]
        if login in self.broken:
            return Answer(status=404)
        issues = [{"id": f"{login}{hour}", "updated": stamp(hour * 3600)} for hour in (0, 5)]
        return self.repos if login == "repos" else table(issues)(asked)

    def source(self, listing=None, producer=FIELDS, **http):
        each = {"repo": {"url": "/repos"} | (listing or {})}
        return self.bench.source(self.server.url + "/{{repo.owner.login}}", producer, each=each, **http)


@pytest.fixture
def forge(bench):
    return Forge(bench)


def private(result):
    return {row[0]: row[1] for row in result.rows}


@pytest.mark.parametrize("listing", [{}, {"value": "@"}, {"value": "id"}])
def test_a_changed_value_reaches_the_old_records_of_that_parent_alone(forge, listing):
    source = forge.source(listing, **CURSOR)
    first = poll(source)
    assert private(first) == {"a0": False, "a5": False, "b0": False, "b5": False}

    forge.repos[1]["stars"] = 3
    second = poll(source, first.position)
    assert second.ids == ["a5", "b5"]

    forge.repos[0]["private"] = True
    third = poll(source, second.position)
    assert private(third) == {"a0": True, "a5": True, "b5": False}
    assert {batch.parent for batch in third.batches} == {batch.parent for batch in first.batches}
    assert poll(source, third.position).ids == ["a5", "b5"]


def test_a_change_is_kept_for_a_parent_that_fails_and_no_message_shows_its_values(forge):
    forge.repos[0]["owner"]["login"] = "classified"
    source = forge.source(**CURSOR)
    position = poll(source).position
    forge.repos[0]["private"] = True
    forge.broken.add("classified")
    failed = poll(source, position)
    [message] = failed.read.failed.values()
    assert "for repo=<value 1>" in message
    assert "classified" not in message + str(failed.position)

    forge.broken.clear()
    assert private(poll(source, failed.position))["classified0"] is True


def test_objects_that_lead_to_one_request_cost_one_and_must_agree(forge):
    forge.repos[1]["owner"]["login"] = "a"
    assert poll(forge.source()).ids == ["a0", "a5"]
    assert [asked.path for asked in forge.server.asked] == ["/repos", "/a"]

    forge.repos[1]["private"] = True
    assert "each.repo.value" in attempt(forge.source()).error


def test_an_object_that_lacks_a_placeholders_value_fails_the_read(forge):
    forge.repos[1]["owner"] = None
    assert "no value for {{repo.owner.login}}" in attempt(forge.source()).error


def test_a_key_can_come_from_a_plain_value(bench):
    server = bench.serve(lambda asked: [] if asked.query["page"] != "1" else [{"n": 1}])
    producer = {"key": ["org", "n"], "fields": {"org": {"from": "org"}, "n": "int"}}
    source = bench.source(server.url + "/{{org}}", producer, each={"org": ["x", "y"]}, paginate={"page": "page"})
    assert poll(source).rows == [["x", 1], ["y", 1]]


def test_xml_elements_are_kept_whole(bench):
    repos = "<repos><repo name='a'><tag>x</tag><tag>y</tag></repo></repos>"
    server = bench.serve(lambda asked: repos if asked.path == "/repos" else f"<l><i><id>{asked.path}</id></i></l>")
    producer = {"format": "xml", "fields": {"tags": {"from": "repo", "path": "tag", "many": True}, "id": "string"}}
    source = bench.source(server.url + "/{{repo.@name}}", producer, each={"repo": {"url": "/repos"}})
    assert poll(source).rows == [[["x", "y"], "/a"]]


@pytest.mark.parametrize(("listing", "path"), [({}, "/more/0"), ({"value": "id"}, "/more/own")])
def test_a_child_request_prefers_the_record_only_if_the_listing_has_a_value(bench, listing, path):
    answers = {"/repos": [{"id": 0, "name": "a"}], "/a": [{"id": "1", "repo": {"id": "own"}}]}
    server = bench.serve(lambda asked: answers.get(asked.path, []))
    children = {"more": {"url": "/more/{{repo.id}}", "params": {"name": "{{repo.name}}"}}}
    poll(bench.source(server.url + "/{{repo.name}}", each={"repo": {"url": "/repos"} | listing}, children=children))
    assert server.asked[-1].target == f"{path}?name=a"


def test_a_child_request_can_be_conditional_and_anonymous(bench):
    records = Answer([{"id": "1", "open": True}, {"id": "2", "open": False}], headers={"Set-Cookie": "session=1"})
    server = bench.serve(lambda asked: records if asked.path == "/" else [])
    children = {"seen": {"url": "/{{id}}", "when": "open", "anonymous": True}}
    poll(bench.source(server.url + "/", auth={"bearer": "t", "query": {"key": "k"}}, children=children))
    [_, child] = server.asked
    assert child.target == "/1"
    assert not child.headers.keys() & {"authorization", "cookie"}


def test_a_nested_child_request_reaches_the_record_above_only_on_request(bench):
    answers = {"/": [{"id": "1"}], "/1": [{"name": "kim"}]}
    server = bench.serve(lambda asked: answers.get(asked.path, []))
    nested = {"role": {"url": "/{{^id}}/{{name}}"}, "none": {"url": "/none/{{id}}"}}
    poll(bench.source(server.url + "/", children={"people": {"url": "/{{id}}", "children": nested}}))
    assert [asked.path for asked in server.asked] == ["/", "/1", "/1/kim"]
    with pytest.raises(ConfigError, match="remove the"):
        bench.source(server.url, children=nested)


@pytest.mark.parametrize(
    ("producer", "cause"),
    [
        ({"fields": {"id": "string", "x": {"from": "rep"}}}, 'did you mean "repo"'),
        ({"fields": {"id": "string", "x": {"from": "repo", "path": "a["}}}, "JMESPath"),
        ({"fields": {"id": "string", "x": {"fields": {"y": {"from": "repo"}}}}}, "nested object"),
        (FIELDS | {"format": "csv"}, "only its `value`"),
    ],
)
def test_a_from_that_cannot_work_is_refused(forge, producer, cause):
    with pytest.raises((ConfigError, ValueError), match=cause):
        forge.source(producer=producer)
