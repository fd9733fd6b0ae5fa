"""Guesses what identifies a record, or an object inside one, and what tells its versions apart."""

import re
from bisect import bisect_left
from typing import Any

from graphfeed.config.base import unknown
from graphfeed.errors import SourceError
from graphfeed.ops.init.outline import Outline
from graphfeed.ops.init.words import singular

_IDS = ("id", "uuid", "guid", "uid", "pk", "identifier", "key", "doi", "pmid", "sku", "isbn", "issn")
_NAMES = ("login", "username", "slug", "code", "term", "name", "display_name", "full_name", "label", "email", "title")
_ADDRESSES = ("link", "url", "uri", "loc", "href")
_VERSION = re.compile(r"updated|modified|changed|^last_?(mod|update|edit|activity)|^m(date|time)$|^revised")
_KEY_TYPES = ("string", "int", "date", "timestamp")


def record_key(top: Outline, records: list[dict[str, Any]], noun: str, named: list[str]) -> list[Outline]:
    """Unless it is named, a key under which no two different records of the sample count as one."""
    singles = [each for each in top.singles(deep=True) if each.type in _KEY_TYPES]
    if named:
        known = {name: each for each in reversed(singles) for name in (each.called, each.path(top))}
        for name in sorted(set(named) - known.keys()):
            raise SourceError(f"--key: {unknown('field', name, known)}")
        return [known[name] for name in named]
    common = [each for each in singles if len(each.values) >= 0.9 * top.objects]
    shallow = set(top.singles(deep=False))
    near = [each for each in common if each in shallow]
    contents = _contents(records)
    ids, own_id = _by_name(near, _IDS), f"{singular(noun)}_id"
    if ids and ids[0].called == "id" and (version := version_of(top)) and not _lost([ids[0], version], contents):
        return ids[:1]  # A log of changes repeats its keys.
    ending = [each for each in common if each.called.endswith(("_id", "_key", "_number"))]
    likely = [*ids, *_by_name(near, (own_id,)), *_by_name(near[:1], (*_ADDRESSES, "number"))]
    likely += [each for each in near[:1] if each in ending] + _by_name(near, (*_ADDRESSES, "number"))
    likely += _by_name(common, _IDS) + _by_name(near, _NAMES)
    whole = [each for each in common if len(each.values) == top.objects]
    codes = [each for each in whole if each.type == "string" and not any(" " in str(text) for text in each.seen)]
    for each in [*likely, *whole[:1], *codes]:
        if not _lost([each], contents):
            return [each]
    if not whole:
        raise SourceError("no field has a value in every record, so none can be the key; name one with --key")
    if _lost(whole, contents):
        raise SourceError("no set of fields tells all the records apart, so none can be the key; name one with --key")
    size = bisect_left(range(len(whole)), True, lo=1, key=lambda size: not _lost(whole[:size], contents))
    return whole[:size]


def lost_under(key: list[Outline], records: list[dict[str, Any]]) -> int:
    """How many different records of the sample another with the same key would replace."""
    return _lost(key, _contents(records))


def version_of(top: Outline) -> Outline | None:
    timed = (each for each in top.singles(deep=False) if each.type in ("timestamp", "date"))
    return next((each for each in timed if _VERSION.search(each.called) and len(each.values) == top.objects), None)


def object_key(outline: Outline) -> list[Outline]:
    """Empty if nothing names the object."""
    singles = [each for each in outline.singles(deep=False) if each.type in ("string", "int")]
    common = [each for each in singles if len(each.seen) >= 0.8 * outline.objects]
    person = _by_name(common, ("last_name", "family", "family_name", "surname"))[:1]
    person += _by_name(common, ("first_name", "fore_name", "given", "given_name"))[:1] if person else []
    named = _by_name(common, (f"{singular(outline.name)}_id", *_IDS))[:1] or person or _by_name(common, _NAMES)[:1]
    return named or [each for each in common if outline.many and each.called.endswith("_name")][:1]


def _by_name(outlines: list[Outline], names: tuple[str, ...]) -> list[Outline]:
    return [each for name in names for each in outlines if each.called == name]


def _contents(records: list[dict[str, Any]]) -> dict[int, int]:
    """A hash of each record, under the number that an outline gives it."""
    return {id(record): hash(repr(record)) for record in records}


def _lost(key: list[Outline], contents: dict[int, int]) -> int:
    """A record that is listed twice is no sign against its key. One that lacks the key is rejected, and not lost."""
    numbers = [number for number in contents if all(number in each.values for each in key)]
    keys = {tuple(str(each.values[number][0]) for each in key) for number in numbers}
    return len({contents[number] for number in numbers}) - len(keys)
