"""A URL as a producer's `http` section, with each secret in it replaced by a variable."""

import re
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from graphfeed.errors import ProjectError
from graphfeed.ops.init.words import snake, unused
from graphfeed.sources.http.calls import origin, shown

_SECRET = re.compile(
    r"(?!(sort|project|order|page)_)"
    r".*(key|token|secret|pass(word|wd)?|(?<![a-z])(pwd?|sig)|auth(orization)?|signature|credentials?|jwt|session(_?id)?)"
    r"(_?v?_?\d+)?$"
)
_SECRETS = {"code", "appid", "app_id", "sid", "ticket", "hmac", "bearer"}
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.~-]{24,}")


def literal(text: str) -> str:
    """Text that a project file must not read as a variable."""
    return re.sub(r"\$(?=\{[A-Za-z_]\w*(:-[^}]*)?\})", "$$", text)


def check_address(url: str) -> None:
    if not origin(url):
        raise ProjectError("the URL is not valid; it needs http:// or https://, a host, and at most a numeric port")


def _is_secret(name: str, value: str) -> bool:
    return bool(_SECRET.match(snake(name)) or snake(name) in _SECRETS or _OPAQUE.fullmatch(value)) or _holds_secret(
        value
    )


def _holds_secret(text: str) -> bool:
    """As `;jsessionid=...` in a path does, or a URL inside a parameter."""
    return any(_SECRET.match(snake(name)) for name in re.findall(r"[?&;]([\w-]+)=", text))


class Address:
    def __init__(self, url: str, producer: str) -> None:
        self.secrets: dict[str, str] = {}
        """Each variable's value, as the URL gave it."""
        self.origins: dict[str, str] = {}
        """What each variable stands for."""
        self._prefix = snake(producer).upper() if producer[0].isalpha() else "API"
        parts, safe = urlsplit(url), urlsplit(shown(url))
        segments = [
            literal(given)
            if given == kept and not _holds_secret(given)
            else self._hide("path_key", given, "the key in the URL's path")
            for given, kept in zip(parts.path.split("/"), safe.path.split("/"), strict=True)
        ]
        self.http: dict[str, Any] = {"url": f"{safe.scheme}://{safe.netloc}{'/'.join(segments)}"}
        if parts.username or parts.password:
            user = self._hide("username", unquote(parts.username or ""), "the URL's user")
            self.auth["basic"] = {"username": user}
            if parts.password:
                self.auth["basic"]["password"] = self._hide("password", unquote(parts.password), "the URL's password")
        for name, value in parse_qsl(parts.query, keep_blank_values=True):
            if not value and _OPAQUE.fullmatch(name):
                self.http["url"] += "&?"["?" not in self.http["url"]] + self._hide("key", name, "the URL's key")
            elif value and _is_secret(name, value):
                self.auth.setdefault("query", {})[name] = self._hide(name, value, f"the URL's {name}")
            elif name in self.params:
                earlier = self.params[name]
                self.params[name] = [*(earlier if isinstance(earlier, list) else [earlier]), literal(value)]
            else:
                self.params[name] = literal(value)

    @property
    def auth(self) -> dict[str, Any]:
        return self._section("auth")

    @property
    def params(self) -> dict[str, Any]:
        return self._section("params")

    def sign_with(self, variable: str, header: str | None) -> None:
        """Send a variable of the user's as a bearer token, or in the named header."""
        self.origins[variable] = "the API's token"
        self.auth.update({"header": {header: f"${{{variable}}}"}} if header else {"bearer": f"${{{variable}}}"})

    def _section(self, name: str) -> dict[str, Any]:
        section: dict[str, Any] = self.http.setdefault(name, {})
        return section

    def _hide(self, name: str, value: str, what: str) -> str:
        variable = unused(self.secrets, f"{self._prefix}_{snake(name).upper()}")
        self.secrets[variable], self.origins[variable] = value, what
        return f"${{{variable}}}"
