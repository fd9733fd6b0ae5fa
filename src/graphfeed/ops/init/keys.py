"""Guesses the key of a record or of a nested object, and a record's version field."""

import re
from bisect import bisect_left
from typing import Any

from graphfeed.config.base import unknown
from graphfeed.errors import SourceError
from graphfeed.ops.init.names import singular
from graphfeed.ops.init.profile import Profile

_IDS = ("id", "uuid", "guid", "uid", "pk", "identifier", "key", "doi", "pmid", "sku", "isbn", "issn")
_NAMES = ("login", "username", "slug", "code", "term", "name", "display_name", "full_name", "label", "email", "title")
_LOCATORS = ("link", "url", "uri", "loc", "href", "number")
_VERSION = re.compile(r"updated|modified|changed|^last_?(mod|update|edit|activity)|^m(date|time)$|^revised")
_KEY_TYPES = ("string", "int", "date", "timestamp")


def record_key(root: Profile, hashes: dict[int, int], noun: str, named: list[str]) -> list[Profile]:
    """Return the `named` fields, or else the likeliest key that tells all different records of the sample apart."""
    fields = [each for each in root.single_values(deep=True) if each.type in _KEY_TYPES]
    if named:
        known = {name: each for each in reversed(fields) for name in (each.value_name, each.path(root))}
        if missing := set(named) - known.keys():
            raise SourceError(f"--key: {unknown('field', min(missing), known)}")
        return [known[name] for name in named]
    common = [each for each in fields if len(each.values) >= 0.9 * root.object_count]
    direct = set(root.single_values())
    top_level = [each for each in common if each in direct]
    ids, version = _by_name(top_level, ("id",))[:1], version_of(root)
    if ids and version and not collisions([*ids, version], hashes):
        return ids  # A log of changes repeats an id, with another version each time.
    in_all = [each for each in common if len(each.values) == root.object_count]
    texts = [each for each in in_all if each.type == "string"]
    candidates = [
        *_by_name(top_level, (*_IDS, f"{singular(noun)}_id")),
        *_by_name(top_level[:1], _LOCATORS),
        *(each for each in top_level[:1] if each.value_name.endswith(("_id", "_key", "_number"))),
        *_by_name(top_level, _LOCATORS),
        *_by_name(common, _IDS),
        *_by_name(top_level, _NAMES),
        *in_all[:1],
        *(each for each in texts if not any(" " in str(text) for text in each.all_values)),
    ]
    for each in candidates:
        if not collisions([each], hashes):
            return [each]
    if not in_all:
        raise SourceError("no field has a value in every record, so none can be the key; name one with --key")
    if collisions(in_all, hashes):
        raise SourceError("no set of fields tells all the records apart, so none can be the key; name one with --key")
    # No single field is unique, so take the fewest leading fields that are unique together.
    return in_all[: bisect_left(range(len(in_all)), True, lo=1, key=lambda size: not collisions(in_all[:size], hashes))]


def content_hashes(records: list[dict[str, Any]]) -> dict[int, int]:
    """Return a hash of each record by its id(), which is how `Profile.values` refers to records."""
    return {id(record): hash(repr(record)) for record in records}


def collisions(key: list[Profile], hashes: dict[int, int]) -> int:
    """Count the records that a different one with the same key would replace. Exact duplicates do not count."""
    with_key = [owner for owner in hashes if all(owner in each.values for each in key)]
    keys = {tuple(str(each.values[owner][0]) for each in key) for owner in with_key}
    return len({hashes[owner] for owner in with_key}) - len(keys)


def version_of(root: Profile) -> Profile | None:
    timed = [each for each in root.single_values() if each.type in ("timestamp", "date")]
    in_all = (each for each in timed if len(each.values) == root.object_count)
    return next((each for each in in_all if _VERSION.search(each.value_name)), None)


def object_key(profile: Profile) -> list[Profile]:
    """Return the fields that identify a nested object: an id, a person's names, or another name. There may be none."""
    fields = [each for each in profile.single_values() if each.type in ("string", "int")]
    common = [each for each in fields if len(each.all_values) >= 0.8 * profile.object_count]
    if ids := _by_name(common, (f"{singular(profile.name)}_id", *_IDS)):
        return ids[:1]
    if surnames := _by_name(common, ("last_name", "family", "family_name", "surname")):
        return surnames[:1] + _by_name(common, ("first_name", "fore_name", "given", "given_name"))[:1]
    names = _by_name(common, _NAMES) or [each for each in common if profile.many and each.value_name.endswith("_name")]
    return names[:1]


def _by_name(profiles: list[Profile], names: tuple[str, ...]) -> list[Profile]:
    return [each for name in names for each in profiles if each.value_name == name]
