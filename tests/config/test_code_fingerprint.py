"""A Python mapping's fingerprint must follow its code, and not the version of Python."""

import importlib
import sys

import pytest

from graphfeed.config.code_fingerprint import code_fingerprint

SHELF = """
from pydantic import BaseModel

LIMIT = 3

class Book(BaseModel):
    isbn: str

    def short(self) -> str:
        return self.isbn[:LIMIT]

def map_book(book: Book, graph) -> None:
    graph.node.set(label=f"{book.short()}", parts=[part for part in book.isbn.split("-")])
"""


@pytest.fixture
def load(offline, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_and_import(folder, **modules):
        for name, code in modules.items():
            offline.write(f"{folder}/{name}.py", code)
            monkeypatch.delitem(sys.modules, name, raising=False)
        monkeypatch.syspath_prepend(offline.folder / folder)
        return importlib.import_module("mapping_module")

    return write_and_import


def test_it_equals_that_of_release_0_1_0_under_python_3_11(offline, load):
    module = load("a", mapping_module=SHELF)
    assert code_fingerprint(offline.folder / "a", module.map_book, module.Book) == "BhitYXzq4Yw"


def test_an_edit_of_a_lazily_imported_helper_changes_it(offline, load):
    code = "lazy from helper_module import clean\n\ndef mapping(record, graph):\n    clean(record)\n"
    found = []
    for folder, method in ("a", "strip"), ("b", "strip"), ("c", "lower"):
        module = load(folder, mapping_module=code, helper_module=f"def clean(text):\n    return text.{method}()\n")
        found.append(code_fingerprint(offline.folder / folder, module.mapping))
    assert found[0] == found[1] != found[2]


def test_a_lazy_import_of_a_package_that_is_not_installed_does_no_harm(offline, load):
    code = "lazy import not_installed\n\ndef mapping(record, graph):\n    record or not_installed.help()\n"
    assert code_fingerprint(offline.folder / "a", load("a", mapping_module=code).mapping)
