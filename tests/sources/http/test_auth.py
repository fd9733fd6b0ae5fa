import logging
import ssl
from urllib.parse import parse_qsl

import pytest
import trustme

from tests.sources.http.mock_http import Answer, attempt, items, poll, table

SECRETS = {
    "auth": {"bearer": "secret1", "header": {"X-Key": "secret2"}, "query": {"key": "secret3"}},
    "headers": {"X-Other": "secret4"},
    "params": {"other": "secret5"},
}


@pytest.mark.parametrize(
    ("auth", "header", "query"),
    [
        ({"bearer": "t\n"}, "Bearer t", {}),
        ({"basic": {"username": "u", "password": 12}}, "Basic dToxMg==", {}),
        ({"header": {"Authorization": "token t"}}, "token t", {}),
        ({"query": {"key": "a&b"}}, None, {"key": "a&b"}),
        ({"bearer": "", "query": {"key": None}, "basic": {"username": ""}}, None, {}),
    ],
)
def test_credentials_are_sent(bench, auth, header, query):
    server = bench.serve(lambda _: [])
    poll(bench.source(server.url, auth=auth))
    assert (server.asked[0].headers.get("authorization"), server.asked[0].query) == (header, query)


@pytest.mark.parametrize("by", ["link", "redirect"])
def test_no_credential_goes_to_another_origin(bench, by):
    other = bench.serve(lambda _: [{"id": 2}])
    link = f"{other.url}/?c=1&key=secret3"
    headers = {"Set-Cookie": "s=secret6", "Link": f"<{link}>; rel=next", "Location": link}
    server = bench.serve(lambda _: Answer([{"id": 1}], 200 if by == "link" else 307, headers))
    assert 2 in poll(bench.source(server.url, paginate="link_header", body={"a": "secret7"}, **SECRETS)).ids
    assert other.asked[0].query == {"c": "1"}
    assert "secret" not in repr(other.asked)


def test_a_list_that_goes_on_without_credentials_deletes_nothing(bench):
    other = bench.serve(lambda asked: [{"id": 2}] if "authorization" in asked.headers else [])
    server = bench.serve(lambda _: Answer([{"id": 1}], headers={"Link": f"<{other.url}/issues?page=2>; rel=next"}))
    http, deletes = {"paginate": "link_header", "auth": {"bearer": "t"}}, {"delete_missing": True}
    assert "list it in `trust`" in attempt(bench.source(f"{server.url}/issues", deletes, **http)).error
    assert poll(bench.source(f"{server.url}/issues", deletes, trust=other.url, **http)).ids == [1, 2]


def test_a_trusted_origin_gets_the_credentials(bench):
    other = bench.serve(lambda _: [])
    server = bench.serve(lambda _: Answer(status=302, headers={"Location": other.url}))
    poll(bench.source(server.url, trust=other.url, **SECRETS))
    assert other.asked[0].headers["x-key"] == "secret2"


def test_errors_places_and_logs_hold_no_secret(bench, caplog):
    caplog.set_level(logging.DEBUG)
    page = Answer([{"id": 1}], headers={"Link": "<?c=secret6>; rel=next"})
    server = bench.serve(lambda asked: Answer("secret7", 503) if "c" in asked.query else page)
    url = server.url.replace("//", "//me:secret8@") + "/secret90123456789012345/items?k=secret9"
    result = attempt(bench.source(url, paginate="link_header", **SECRETS))
    assert result.error.startswith(f"{server.url}/***/items page 2: the server answered 503")
    assert "trying again" in caplog.text
    assert "secret" not in result.error + caplog.text + result.batches[0].origin


def test_a_401_gets_one_new_token_and_the_same_page(bench):
    issuer = bench.serve(lambda _: {"access_token": f"t{len(issuer.asked)}", "expires_in": 3600})

    def answer(asked):
        expired = asked.query["page"] == "3" and asked.headers["authorization"] == "Bearer t1"
        return Answer(status=401) if expired else table(items(25))(asked)

    server = bench.serve(answer)
    auth = {"oauth2": {"token_url": issuer.url, "client_id": "i", "client_secret": "s", "scope": ["a", "b"]}}
    source = bench.source(server.url, auth=auth, paginate={"page": "page"})
    assert len(poll(source).rows) == 25
    assert [asked.query["page"] for asked in server.asked] == ["1", "2", "3", "3", "4"]
    assert [asked.body for asked in issuer.asked] == [
        b"grant_type=client_credentials&scope=a+b&client_id=i&client_secret=s"
    ] * 2
    server.answer = lambda _: Answer(status=401)
    assert "401 Unauthorized; check `auth`" in attempt(source).error
    assert len(issuer.asked) == 3


def test_a_rotated_refresh_token_survives_a_restart(bench):
    issuer = bench.serve(lambda _: {"access_token": "t", "refresh_token": f"r{len(issuer.asked)}"})
    server = bench.serve(lambda _: [])
    for _ in range(3):
        poll(
            bench.source(
                server.url, auth={"oauth2": {"token_url": issuer.url, "client_id": "i", "refresh_token": "r0"}}
            )
        )
    assert [dict(parse_qsl(asked.body))[b"refresh_token"] for asked in issuer.asked] == [b"r0", b"r1", b"r2"]
    (file,) = (path for path in (bench.folder / "home" / "tokens").iterdir() if not path.suffix)
    assert file.stat().st_mode & 0o077 == 0


def test_a_custom_authority_and_a_client_certificate(bench):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(bench.folder / "ca.pem")
    authority.issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path(bench.folder / "me.pem")
    server = bench.serve(lambda _: items(2), context)
    assert "tls: {ca: FILE}" in attempt(bench.source(server.url)).error
    assert attempt(bench.source(server.url, tls={"ca": "ca.pem"})).error
    assert "check `tls`" in attempt(bench.source(server.url, tls={"ca": "missing.pem"})).error
    assert poll(bench.source(server.url, tls={"ca": "ca.pem", "cert": "me.pem"})).ids == [0, 1]


def test_a_proxy(bench):
    server, proxy = bench.serve(lambda _: []), bench.serve(lambda _: items(2))
    assert poll(bench.source(f"{server.url}/x", proxy=proxy.url.replace("//", "//u:12@"))).ids == [0, 1]
    assert (proxy.asked[0].target, proxy.asked[0].headers["proxy-authorization"]) == (
        f"{server.url}/x",
        "Basic dToxMg==",
    )
    assert not server.asked
