"""A model that normalises its key does so for deleted and rejected records too."""

from pydantic import BaseModel, field_validator

from graphfeed import Project, Record


class Member(BaseModel):
    id: str
    age: int

    @field_validator("id")
    @classmethod
    def lower(cls, id):
        return id.lower()


def test_a_delete_and_a_reject_find_their_record(sandbox):
    def load(*records):
        producer = {"python": lambda position: records, "model": Member, "key": "id"}
        mapping = {"node": "Member", "access": {"users": "id"}}
        sandbox.run(Project("club", {"members": producer}, {"club": {"map": {"members": mapping}}}))
        return sandbox.query("MATCH (m:Member) RETURN m.id AS id, COUNT { ()-->(m) } AS readers")

    load({"id": "Ann", "age": 1}, {"id": "Bo", "age": 2})
    assert load({"id": "Ann", "age": "old"}, Record({"id": "Bo"}, deleted=True)) == [{"id": "ann", "readers": 0}]
