import pytest

from graphfeed import limits
from graphfeed.errors import SourceError
from tests.formats.reading import read


def test_scalars_keep_their_spelling():
    ids = ["007", "1.10", "NO", "2024-06-03", "0x1F", "12"]
    assert read("yaml", "".join(f"- id: {id}\n" for id in ids)) == [{"id": id} for id in ids]


def test_documents_and_merges():
    data = "id: a\nn: 1\n---\n- &b {id: b, n: 2}\n- {<<: *b, id: c}\n---\n"
    assert read("yaml", data, {"n": "int"}) == [{"id": "a", "n": 1}, {"id": "b", "n": 2}, {"id": "c", "n": 2}]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("id: a\nid: secret", "in:2: a key is repeated"),
        ("id: a\nb: !secret c", "in:2: not valid YAML"),
        ("&a [*a]", "holds itself"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(9)), "aliases expand"),
        ("#" * (limits.YAML_BYTES + 1), "over the limit"),
    ],
    ids=["repeat", "tag", "loop", "aliases", "size"],
)
def test_refusals(data, message):
    with pytest.raises(SourceError, match=message) as caught:
        read("yaml", data)
    assert "secret" not in str(caught.value)
