"""A file that is truncated, or has a row of totals, leads to no wrong grant and no wrong delete."""

import os
import shutil

import pytest

from graphfeed.errors import SourceError
from tests.producer.test_recovery import state

PRODUCER = "file: '*.csv'\nkey: id\nfields: {id: string, title: string, reader: string}\n"
DELETING = PRODUCER + "delete_missing: true\n"
CONSUMER = "map: {articles: {node: Article, access: {users: reader}}}"
COUNT = "MATCH (a:Article) RETURN count(a)"


def table(numbers, end="\n"):
    return "\n".join(["id,title,reader", *(f"{n},Title,kimberly" for n in numbers)]) + end


def produce(site, text, name="a.csv", **options):
    site.write(name, text)
    return site.produce(**options)


@pytest.mark.parametrize(("producer", "end"), [(PRODUCER, "\n"), (PRODUCER, ""), (DELETING, "\n"), (DELETING, "")])
def test_a_truncated_copy_grants_nothing_and_deletes_nothing_until_it_is_confirmed(site, producer, end):
    produce(site.news(producer, CONSUMER), table(range(20), end))
    site.write("a.csv", table(range(17), "").removesuffix("berly"))
    for _ in range(2):
        with pytest.raises(SourceError, match=r"a\.csv:18: the file stops in the middle of a line"):
            site.produce()
        assert "a.csv:18" in state(site).error
        shutil.rmtree(os.environ["GRAPHFEED_LEDGERS"])
    site.consume()
    assert (site.column(COUNT), {login for login, _ in site.edges("CAN_READ")}) == ([20], {"kimberly"})

    counts = site.produce(allow_deletes=True)
    assert (counts["sent"], counts["deleted"], state(site).error) == (1, 3 * (producer == DELETING), None)


def test_a_truncated_copy_of_a_yaml_file_is_refused_too(site):
    text = "".join(f"- id: r{n}\n  reader: kimberly\n" for n in range(5))
    produce(site.news(DELETING.replace("csv", "yml"), CONSUMER), text, "a.yml")
    with pytest.raises(SourceError, match=r"a\.yml #4: the file stops in the middle of a line"):
        produce(site, text.partition("berly\n- id: r4")[0], "a.yml")
    assert +produce(site, text.rstrip(), "a.yml") == {"read": 5, "unchanged": 5}


def test_a_truncated_copy_under_a_new_name_is_refused_and_loads_once_it_is_whole(site):
    produce(site.news(DELETING, CONSUMER), table(range(20)))
    (site.folder / "a.csv").unlink()
    with pytest.raises(SourceError, match="middle of a line"):
        produce(site, table(range(17), "").removesuffix("berly"), "b.csv")
    assert +produce(site, table(range(20)), "b.csv") == {"read": 20, "unchanged": 20}


@pytest.mark.parametrize("producer", [PRODUCER, DELETING])
def test_a_file_that_only_lacks_its_last_line_break_loads_as_usual(site, producer):
    deletes = producer == DELETING
    produce(site.news(producer, CONSUMER), table(range(9)))
    for numbers, sent in ((range(1, 9), 0), (range(2, 10), 1), (range(2, 9), 0)):
        counts = produce(site, table(numbers, ""))
        assert (counts["sent"], counts["deleted"]) == (sent, deletes)
    assert produce(site, table(range(2, 9), "") + "2")["sent"] == 1


@pytest.mark.parametrize("end", ["\n", ""])
def test_a_row_of_totals_that_was_always_there_blocks_no_delete(site, end):
    produce(site.news(DELETING, CONSUMER), table(range(5)) + ",Total,5" + end)
    assert produce(site, table(range(4)) + ",Total,4" + end)["deleted"] == 1


def test_a_new_row_without_a_key_revokes_the_absent_records_grants_until_deletes_are_allowed(site):
    produce(site.news(DELETING, CONSUMER), table(range(2)))
    site.write("a.csv", table([0]) + ",Total,412\n")
    site.command("run", "--once", status=3)
    assert (site.column(COUNT), site.edges("CAN_READ")) == ([2], [("kimberly", "0")])
    site.command("dlq", "clear")
    with pytest.raises(SourceError, match="--allow-deletes"):
        site.produce()
    assert (site.produce(allow_deletes=True)["deleted"], state(site).error) == (1, None)


def test_a_cut_in_the_last_cell_of_the_last_record_grants_nothing(site):
    produce(site.news(DELETING, CONSUMER), table(range(3)))
    with pytest.raises(SourceError, match=r"a\.csv:4: the file stops in the middle of a line that was longer"):
        produce(site, table(range(3), "").removesuffix("berly"))
    assert produce(site, table(range(3)).replace("2,Title,kimberly", "2,Title,kim"))["sent"] == 1


def test_a_column_that_has_gone_erases_nothing_until_it_is_confirmed(site):
    produce(site.news(PRODUCER, CONSUMER), table(range(3)))
    site.write("a.csv", table(range(3)).replace("title", "heading"))
    for _ in range(2):
        with pytest.raises(SourceError, match=r'a\.csv no longer has the column "title"'):
            site.produce()
    assert site.produce(allow_deletes=True)["sent"] == 3
    assert site.produce(full=True)["unchanged"] == 3
