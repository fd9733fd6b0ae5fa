import json
import os
import threading
import time

import pytest
from xopen import xopen

from graphfeed import limits
from graphfeed.config.base import ConfigError
from graphfeed.errors import SourceError, Stopped
from graphfeed.sources import files
from tests.formats.reading import WHERE, producer


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(files, "QUIET_SECONDS", 0)


class Poller:
    def __init__(self, folder, file, format=None, **keys):
        self.stop = threading.Event()
        self.source = files.FileSource(producer(format, file=file, **keys), folder, WHERE, self.stop)
        self.position = None

    def poll(self):
        self.read, self.ids = self.source.read(self.position), []
        for batch in self.read.batches:
            self.ids += [row[0] for row in batch.rows]
            self.position = json.loads(json.dumps(batch.position or self.position))
        return self.ids


def write(path, *ids):
    path.parent.mkdir(exist_ok=True)
    with xopen(path, "w", threads=0) as out:
        out.write(f"<f>{''.join(f'<r><id>{id}</id></r>' for id in ids)}</f>")


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compressed_files_whole_and_cut(tmp_path, suffix):
    write(path := tmp_path / f"a.xml.{suffix}", 1)
    assert Poller(tmp_path, path.name).poll() == ["1"]
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(SourceError, match="damaged or cut short"):
        Poller(tmp_path, path.name).poll()


def test_only_new_and_changed_files_are_read(tmp_path, monkeypatch):
    write(tmp_path / "in/p10.xml", 10)
    write(tmp_path / "in/p9.xml", 9)
    poller = Poller(tmp_path, "**/*.xml")
    assert (poller.poll(), poller.poll()) == (["9", "10"], [])
    write(tmp_path / "in/p9.xml", 8)
    assert poller.poll() == ["8"]
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 60)
    assert (poller.poll(), poller.poll()) == ([], [])
    assert len(poller.position["files"]) <= 2 * 22


def test_a_rewrite_is_noticed_on_a_coarse_clock(tmp_path, monkeypatch):
    write(path := tmp_path / "a.xml", 1)
    first, stat = path.stat(), os.stat
    monkeypatch.setattr(os, "stat", lambda name, **options: first if str(name) == str(path) else stat(name, **options))
    poller = Poller(tmp_path, "a.xml")
    assert poller.poll() == ["1"]
    write(tmp_path / "a.xml", 2)
    assert poller.poll() == ["2"]


def test_delete_missing_reads_all_or_nothing(tmp_path):
    write(tmp_path / "a.xml", 1)
    poller = Poller(tmp_path, "*.xml", delete_missing=True)
    assert (poller.poll(), poller.read.complete) == (["1"], True)
    assert (poller.poll(), poller.read.complete) == ([], False)
    write(tmp_path / "b.xml", 2)
    assert (poller.poll(), poller.read.complete) == (["1", "2"], True)
    (tmp_path / "a.xml").unlink()
    assert (poller.poll(), poller.read.complete) == (["2"], True)


@pytest.mark.parametrize("delete_missing", [False, True])
def test_a_cut_file_fails_the_read_but_not_the_other_files(tmp_path, delete_missing):
    (tmp_path / "a.xml").write_text("<f><r><id>1</id></r><r><id>2</id></r><r><id>3")
    write(tmp_path / "b.xml", 4)
    poller = Poller(tmp_path, "*.xml", delete_missing=delete_missing)
    with pytest.raises(SourceError, match=r"a\.xml:1: the document ends inside"):
        poller.poll()
    assert (poller.ids, poller.read.complete) == (["4"], False)
    write(tmp_path / "a.xml", 1, 2, 3)
    assert poller.poll() == ["1", "2", "3", "4"][: 3 + delete_missing]


def test_a_folder_waits_for_files_of_its_format(tmp_path):
    poller = Poller(tmp_path, ".", "xml")
    (tmp_path / "a.xml.part").write_text("<f>")
    assert poller.poll() == []
    (tmp_path / "notes.txt").write_text("notes")
    write(tmp_path / "a.xml", 1)
    assert poller.poll() == ["1"]


def test_a_growing_file_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "QUIET_SECONDS", 30)
    (path := tmp_path / "a.csv").write_text("id\n1")
    parts = ["", "\n3\n", "2"]
    poller = Poller(tmp_path, "a.csv")
    monkeypatch.setattr(
        poller.stop, "wait", lambda _: (part := parts.pop()) and not path.write_text(path.read_text() + part)
    )
    assert poller.poll() == ["12", "3"]


def test_a_file_that_changes_during_its_read_is_not_done(tmp_path):
    write(tmp_path / "a.xml", 1)
    batches = Poller(tmp_path, "a.xml").source.read(None).batches
    next(batches)
    write(tmp_path / "a.xml", 1, 2)
    with pytest.raises(SourceError, match="still being written"):
        next(batches)


@pytest.mark.parametrize(("file", "message"), [("b.xml", "no such"), ("no/*.xml", "no such"), ("*.xml.gz", "matches")])
def test_likely_typos_fail(tmp_path, file, message):
    write(tmp_path / "a.xml", 1)
    with pytest.raises(SourceError, match=message):
        Poller(tmp_path, file).poll()


def test_an_unknown_suffix_needs_a_format(tmp_path):
    with pytest.raises(ConfigError, match="set `format:`"):
        Poller(tmp_path, "a.dat")


def test_stop(tmp_path):
    write(tmp_path / "a.xml", 1)
    poller = Poller(tmp_path, "a.xml")
    poller.stop.set()
    with pytest.raises(Stopped):
        poller.poll()


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", limits.MIB)
    monkeypatch.setattr(limits, "FILES", 1)
    write(tmp_path / "a.xml.bz2", "x" * 2 * limits.MIB)
    with pytest.raises(SourceError, match="expands past the limit"):
        Poller(tmp_path, "*.xml.bz2").poll()
    write(tmp_path / "b.xml.bz2", 1)
    with pytest.raises(SourceError, match="more files than the limit"):
        Poller(tmp_path, "*.xml.bz2").poll()
