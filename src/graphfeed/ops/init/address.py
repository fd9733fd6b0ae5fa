"""Turns a URL into a producer's `http` section, and replaces each secret in it with a variable."""

import re
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from graphfeed.ops.init.names import snake, unused
from graphfeed.sources.http.request import redact_url

_SECRET = re.compile(
    r"(?!(sort|project|order|page)_)"
    r".*(key|token|secret|pass(word|wd)?|(?<![a-z])(pwd?|sig)|auth(orization)?|signature|credentials?|jwt|session(_?id)?)"
    r"(_?v?_?\d+)?$"
)
_SECRET_NAMES = {"code", "appid", "app_id", "sid", "ticket", "hmac", "bearer"}
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.~-]{24,}")


def escape(text: str) -> str:
    """Escape ${NAME} in text, so that a project file does not read it as a variable."""
    return re.sub(r"\$(?=\{[A-Za-z_]\w*(:-[^}]*)?\})", "$$", text)


def _is_secret(name: str, value: str) -> bool:
    name = snake(name)
    return bool(_SECRET.match(name) or name in _SECRET_NAMES or _OPAQUE.fullmatch(value) or _holds_secret(value))


def _holds_secret(text: str) -> bool:
    """Whether text has a secret parameter inside it, such as ;jsessionid= in a path or a token in a nested URL."""
    return any(_SECRET.match(snake(name)) for name in re.findall(r"[?&;]([\w-]+)=", text))


class Address:
    def __init__(self, url: str, producer: str) -> None:
        self.secrets: dict[str, str] = {}
        """The value that the URL had for each variable."""
        self.descriptions: dict[str, str] = {}
        self._prefix = snake(producer).upper() if producer[0].isalpha() else "API"
        parts, safe = urlsplit(url), urlsplit(redact_url(url))
        segments = []
        for given, redacted in zip(parts.path.split("/"), safe.path.split("/"), strict=True):
            if given == redacted and not _holds_secret(given):
                segments.append(escape(given))
            else:
                segments.append(self._variable("path_key", given, "the key in the URL's path"))
        self.http: dict[str, Any] = {"url": f"{safe.scheme}://{safe.netloc}{'/'.join(segments)}"}
        if parts.username or parts.password:
            user = self._variable("username", unquote(parts.username or ""), "the URL's user")
            self.auth["basic"] = {"username": user}
        if password := unquote(parts.password or ""):
            self.auth["basic"]["password"] = self._variable("password", password, "the URL's password")
        for name, value in parse_qsl(parts.query, keep_blank_values=True):
            if not value and _OPAQUE.fullmatch(name):
                separator = "&" if "?" in self.http["url"] else "?"
                self.http["url"] += separator + self._variable("key", name, "the URL's key")
            elif value and _is_secret(name, value):
                self.auth.setdefault("query", {})[name] = self._variable(name, value, f"the URL's {name}")
            elif name in self.params:
                earlier = self.params[name]
                self.params[name] = [*(earlier if isinstance(earlier, list) else [earlier]), escape(value)]
            else:
                self.params[name] = escape(value)

    @property
    def auth(self) -> Any:
        return self.http.setdefault("auth", {})

    @property
    def params(self) -> Any:
        return self.http.setdefault("params", {})

    def use_token(self, variable: str, header: str | None) -> None:
        self.descriptions[variable] = "the API's token"
        self.auth.update({"header": {header: f"${{{variable}}}"}} if header else {"bearer": f"${{{variable}}}"})

    def _variable(self, name: str, value: str, description: str) -> str:
        variable = unused(self.secrets, f"{self._prefix}_{snake(name).upper()}")
        self.secrets[variable], self.descriptions[variable] = value, description
        return f"${{{variable}}}"
