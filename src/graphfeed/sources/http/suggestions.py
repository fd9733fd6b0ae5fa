"""The `paginate` settings that fit a response. An error shows the likeliest, and `init` tries them in turn."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from graphfeed.sources.http.signals import LINK_HEADER, Metadata, Signals, query, whole_number

Setting = str | dict[str, Any]

PAGE_PARAMS = ("page", "page_number", "pageNumber", "p")
_OFFSET_PARAMS = ("offset", "skip", "start", "startAt", "from", "startIndex", "$skip")
_TOKEN_PARAMS = ("cursor", "after", "page_token", "pageToken")
_USUAL_PARAMS = {"endcursor": "after", "lastid": "after", "next": "cursor", "lastevaluatedkey": "ExclusiveStartKey"}


def suggestions(signals: Signals, url: str, last_id: str | None) -> Iterator[Setting]:
    """The likeliest comes first. `last_id` is the path to the last record's id, if it has one."""
    if any(link.path == LINK_HEADER for link in signals.links):
        yield "link_header"
    yield from ({"next_url": link.path} for link in signals.links if link.path != LINK_HEADER)
    flag = _flag_setting(signals)
    for token in (signals.tokens + signals.cursors)[:2]:
        if token.name == "resumptiontoken":
            yield {"token": token.path, "param": "resumptionToken", "keep": ["verb"]}
        else:
            yield from ({"token": token.path, "param": name} | flag for name in _token_params(token))
    known = {*query(url), *map(_written_name, signals.names.values())}
    for style, names in (("page", PAGE_PARAMS), ("offset", _OFFSET_PARAMS)):
        yield from ({style: name} | flag for name in names if name in known)
    if flag and last_id:
        yield from ({"token": last_id, "param": name} | flag for name in ("starting_after", "after"))
    yield from ({style: style} | flag for style in ("page", "offset") if style not in known)


def as_yaml(setting: Any) -> str:
    if isinstance(setting, dict):
        return "{" + ", ".join(f"{key}: {as_yaml(value)}" for key, value in setting.items()) + "}"
    if isinstance(setting, list):
        return "[" + ", ".join(map(as_yaml, setting)) + "]"
    if re.fullmatch(r"[A-Za-z_/][\w./-]*", setting):
        return str(setting)
    return "'" + str(setting).replace("'", "''") + "'"


def missing_prefix(first_url: str, link: str) -> str | None:
    """The start of the first request's path that a next link lacks, as when a gateway adds it."""
    first, linked = urlsplit(first_url).path.rstrip("/"), urlsplit(link).path.rstrip("/")
    return first.removesuffix(linked) if linked and first != linked and first.endswith(linked) else None


def _flag_setting(signals: Signals) -> dict[str, str]:
    for flag in signals.flags:
        if flag.name != "incompleteresults":
            return {"last" if str(flag.value).lower() == "false" else "more": flag.path}
    return {}


def _token_params(token: Metadata) -> list[str]:
    """The parameters that may take a token: `nextPageToken` is most likely sent as `pageToken`."""
    name = _written_name(token)
    without_next = re.sub(r"^(x-)?next[_-]?(.)", lambda match: match[2].lower(), name, flags=re.IGNORECASE)
    numbered = ["page", "offset"] if whole_number(token.value) is not None else []
    return list(dict.fromkeys([_USUAL_PARAMS.get(token.name, without_next), name, *_TOKEN_PARAMS, *numbered]))


def _written_name(item: Metadata) -> str:
    return re.split(r"[./:@]", item.path)[-1].strip('"')
