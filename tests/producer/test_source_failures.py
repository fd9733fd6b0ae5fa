"""A source that exits, hangs or gives bad records for a while leaves nothing wrong behind."""

import pytest

from graphfeed.errors import Flood, SourceError
from tests.support import wait_for

PRODUCER = "python: {}:records\nkey: id\nfields: {{id: int}}"


def test_a_source_that_exits_fails_its_read(site):
    site.write("exiting.py", "def records():\n    yield {'id': 1}\n    raise SystemExit(0)\n")
    site.producer("articles", PRODUCER.format("exiting"))
    with pytest.raises(SourceError, match="SystemExit"):
        site.produce()


def test_a_source_that_hangs_does_not_keep_the_producer_from_stopping(site):
    site.write("hanging.py", "import time\ndef records():\n    print('in', flush=True)\n    yield time.sleep(999)\n")
    site.producer("articles", PRODUCER.format("hanging"))
    process = site.start("produce")
    wait_for(lambda: "in\n" in process.output())
    process.terminate()
    assert process.wait(15) == 0


def test_the_dead_letters_of_a_flood_close_once_the_source_is_fixed(site):
    code = """
        from pathlib import Path
        def records(file: Path):
            yield from ({"id": word} for word in file.read_text().split())
    """
    site.write("flooding.py", code)
    site.producer("articles", PRODUCER.format("flooding") + "\noptions: {file: rows}")
    site.write("rows", " ".join(f"<p>{n}" for n in range(150)))
    with pytest.raises(Flood):
        site.produce()
    site.write("rows", "1")
    assert (site.produce()["sent"], site.letters()) == (1, [])
