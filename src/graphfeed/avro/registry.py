"""A client for a Confluent-compatible schema registry.

Confluent's own client is not used. Importing and creating it takes 0.33 s of CPU against 0.16 s for this one, and it
needs authlib, attrs, cachetools and httpx2. It would replace only the requests, not the errors or the decoding.
"""

import json
import ssl
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import fastavro
import httpx

from graphfeed.avro.codec import REGISTERED, prefix_of, read_avro
from graphfeed.avro.schema import Schema
from graphfeed.devstack import servers
from graphfeed.errors import BadRecord, GraphfeedError, Outage, ServerError

_URL = "SCHEMA_REGISTRY_URL"
_NO_SUCH_SCHEMA = (40401, 40402, 40403)
"""The registry's own error codes. A plain 404 may just mean a wrong URL, which must not reject any record."""


def is_registered(data: bytes) -> bool:
    """Whether a key or value is in Confluent's wire format: a zero byte, then a schema id."""
    return data.startswith(REGISTERED) and len(data) >= 5


class Registry:
    """Every call raises Outage while the registry is down, and the caller retries."""

    def __init__(self, variables: Mapping[str, str], folder: Path) -> None:
        try:
            url = httpx.URL(servers.required(_URL, variables))
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise GraphfeedError(f"{_URL} is not like https://host:8081")
        user = variables.get("SCHEMA_REGISTRY_USERNAME") or url.username
        password = variables.get("SCHEMA_REGISTRY_PASSWORD") or url.password
        ca_file = variables.get("SCHEMA_REGISTRY_CA")
        try:
            tls = ssl.create_default_context(cafile=folder / ca_file if ca_file else None)
        except OSError:
            raise GraphfeedError("SCHEMA_REGISTRY_CA names no readable PEM file; check the path") from None
        self._client = httpx.Client(
            # httpx logs each URL, so the credentials must not be in it.
            base_url=url.copy_with(userinfo=b""),
            auth=(user, password) if user else None,
            headers={"Content-Type": "application/vnd.schemaregistry.v1+json"},
            verify=tls,
            timeout=10,
        )
        self._parsed: dict[bytes, Any] = {}
        self._last_miss = -1, "", 0.0  # A schema id, why it is unusable, and when to ask again.

    def register(self, topic: str, schema: Schema) -> bytes:
        """Register the schema under the topic's value subject, and return the prefix of its messages."""
        response = self._call("POST", f"subjects/{topic}-value/versions", {"schema": json.dumps(schema)})
        if response.status_code == 409:
            hint = f"undo the change to its fields, or relax the compatibility of the subject {topic}-value"
            raise GraphfeedError(f"the schema registry finds the new schema of {topic} incompatible; {hint}")
        return REGISTERED + int(_required_body(response, "id")["id"]).to_bytes(4, "big")

    def decode(self, data: bytes) -> Any:
        """Decode a key or value with its writer's schema, including logical types. Raises BadRecord."""
        if not is_registered(data):
            raise BadRecord("the message is not Avro: it does not start by naming a schema in the registry")
        prefix = prefix_of(data)
        if prefix not in self._parsed:
            self._parsed[prefix] = self._schema(int.from_bytes(prefix[1:], "big"))
        return read_avro(data[len(prefix) :], self._parsed[prefix])["value"]

    def close(self) -> None:
        self._client.close()

    def _schema(self, number: int) -> Any:
        """Fetch a schema. A miss is cached for a second, so that many messages with one bad id cost one request."""
        missed, why, retry_at = self._last_miss
        if missed != number or time.monotonic() > retry_at:
            try:
                return self._parse(f"schemas/ids/{number}", {}, set())
            except BadRecord as error:
                why = str(error)
                self._last_miss = number, why, time.monotonic() + 1
        raise BadRecord(f"the message names schema {number}, {why}")

    def _parse(self, path: str, named: dict[str, Any], seen: set[str]) -> Any:
        """Fetch and parse the schema at `path`, and first the types that it refers to, which go into `named`.

        fastavro finds named types only under a record, so the schema becomes the one field of a record. That does not
        change the encoding.
        """
        seen.add(path)
        response = self._call("GET", path)
        if response.status_code == 404 and _body(response).get("error_code") in _NO_SUCH_SCHEMA:
            raise BadRecord("which the schema registry does not have")
        found = _required_body(response, "schema")
        if (found.get("schemaType") or "AVRO") != "AVRO":
            raise BadRecord("which is not Avro")
        for reference in found.get("references") or ():
            other = f"subjects/{quote(reference['subject'], safe='')}/versions/{int(reference['version'])}"
            if other not in seen:
                self._parse(other, named, seen)
        try:
            field = {"name": "value", "type": json.loads(found["schema"])}
            wrapper = {"type": "record", "name": "graphfeed_wrapper__", "fields": [field]}
            return fastavro.parse_schema(wrapper, named, _ignore_default_error=True)
        except Exception as error:
            raise BadRecord(f"which is not valid Avro ({type(error).__name__})") from None

    def _call(self, method: str, path: str, body: Any = None) -> httpx.Response:
        try:
            response = self._client.request(method, path, json=body)
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                hint = "name the PEM file of its certificate authority in SCHEMA_REGISTRY_CA"
                raise GraphfeedError(f"the schema registry's certificate is not trusted; {hint}") from None
            raise Outage(f"the schema registry at {_URL} does not answer ({type(error).__name__})") from None
        if response.status_code >= 500 or response.status_code in (408, 429):
            temporary = response.status_code in (408, 429, 502, 503, 504)
            raise (Outage if temporary else ServerError)(f"the schema registry answered {response.status_code}")
        if response.status_code in (401, 403):
            hint = "check SCHEMA_REGISTRY_USERNAME, SCHEMA_REGISTRY_PASSWORD and that user's rights"
            raise GraphfeedError(f"the schema registry refused the login ({response.status_code}); {hint}")
        return response


def _body(response: httpx.Response) -> dict[str, Any]:
    try:
        return dict(response.json())
    except ValueError, TypeError:
        return {}


def _required_body(response: httpx.Response, name: str) -> dict[str, Any]:
    body = _body(response)
    if not response.is_success or name not in body:
        hint = f"check that {_URL} leads to a Confluent-compatible API"
        raise GraphfeedError(f"the schema registry answered {response.status_code} with no {name}; {hint}")
    return body
