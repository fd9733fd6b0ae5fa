"""BigQuery, against a mock server."""

import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from graphfeed import SourceError
from graphfeed.catalog.connectors import BigQueryConnector
from graphfeed.testing.conformance import check_connector
from tests.catalog.samples import install, read
from tests.sources.http.mock_http import Answer

LOTS, TESTS = "seed_bank.main.lots", "seed_bank.main.tests"


def tables():
    origin = {"name": "origin", "type": "RECORD", "mode": "REPEATED", "fields": [{"name": "x", "type": "FLOAT"}]}
    lots = [
        {"name": "id", "type": "INTEGER", "mode": "REQUIRED", "description": "The number"},
        {"name": "species", "type": "STRING", "maxLength": "40"},
        {"name": "donor", "type": "STRING", "policyTags": {"names": ["private"]}},
        origin,
    ]
    key = {
        "referencedTable": {"projectId": "seed-bank", "datasetId": "main", "tableId": "lots"},
        "columnReferences": [{"referencingColumn": "lot", "referencedColumn": "id"}],
    }
    return {
        "lots": {"type": "TABLE", "schema": {"fields": lots}, "tableConstraints": {"primaryKey": {"columns": ["id"]}}},
        "dropped": None,
        "tests": {
            "type": "EXTERNAL",
            "schema": {"fields": [{"name": "lot", "type": "INTEGER"}]},
            "tableConstraints": {"foreignKeys": [key]},
        },
    }


@pytest.fixture
def api(bench, monkeypatch):
    """Lists one table a page. `instead` holds answers to give first, by the path's end."""

    def answer(asked):
        path = asked.path.split("/")[5:]
        if asked.path == "/token":
            return {"access_token": "granted", "expires_in": 3600}
        if server.instead.get(path[-1]):
            return server.instead[path[-1]].pop()
        match path:
            case ["datasets"]:
                return {"datasets": [{"datasetReference": {"datasetId": "main"}}]}
            case ["datasets", "main"]:
                return {"description": "All seeds"}
            case ["datasets", "main", "tables"]:
                at, names = int(asked.query.get("pageToken", 0)), list(server.tables)
                more = {"nextPageToken": str(at + 1)} if at + 1 < len(names) else {}
                return {"tables": [{"tableReference": {"tableId": names[at]}}]} | more
            case ["datasets", "main", "tables", name] if server.tables[name]:
                return server.tables[name]
            case [*_, "lots", "data"] if asked.query["selectedFields"] == "id,species":
                return {
                    "rows": [
                        {"f": [{"v": id}, {"v": name}]} for id, name in zip("321", ["rye", None, "rye"], strict=True)
                    ]
                }
        return Answer({}, 404)

    server = bench.serve(answer)
    server.tables, server.instead = tables(), {}
    monkeypatch.setenv("BIGQUERY_URL", server.url)
    monkeypatch.setenv("BIGQUERY_PROJECT", "seed-bank")
    monkeypatch.setenv("BIGQUERY_CREDENTIALS", "none")
    return server


def test_the_connector_conforms_and_reads_no_values(site, api):
    def change():
        del api.tables["lots"]["schema"]["fields"][2]

    check_connector(lambda driver: BigQueryConnector("seed-bank", driver=driver), site.sandbox, change)

    assert site.column("MATCH (n:Column) RETURN [n.name, n.type, n.nullable, n.is_primary_key, n.is_foreign_key]") == [
        ["id", "INT64", False, True, False],
        ["lot", "INT64", True, False, True],
        ["origin", "ARRAY<STRUCT<x FLOAT64>>", False, False, False],
        ["species", "STRING(40)", True, False, False],
    ]
    assert site.edges("HAS_TABLE") == [("seed_bank.main", LOTS), ("seed_bank.main", TESTS)]
    assert site.edges("REFERENCES") == [(f"{TESTS}.lot", f"{LOTS}.id")]
    assert site.column("MATCH (:Database {name: 'seed-bank'})-->(n) RETURN n.description") == ["All seeds"]
    assert not [asked for asked in api.asked if asked.path.endswith("/data")]


def test_sampling_takes_distinct_values_and_waits_out_a_rate_limit(offline, api, monkeypatch, caplog):
    monkeypatch.setattr("graphfeed.sources.http.retry.GOOGLE_RATE_LIMIT_SECONDS", 0.01)
    api.instead["data"] = [Answer({"error": {"errors": [{"reason": "rateLimitExceeded"}]}}, 403)]
    records = read(install(offline, "bigquery"), "bigquery", BIGQUERY_SAMPLE_VALUES="2")[0]
    assert [record["value"] for record in records.values() if record["kind"] == "Value"] == ["1", "2", "rye"]
    assert "403 Forbidden; trying again in 0." in caplog.text


@pytest.mark.parametrize(
    ("end", "answer", "message"),
    [
        ("lots", Answer({}, 403), "BigQuery datasets/main/tables/lots: BigQuery denied access"),
        ("main", Answer({}, 404), "check BIGQUERY_PROJECT"),
        ("datasets", {"unreachable": ["somewhere"]}, "not whole"),
        ("tables", {"tables": [{}]}, "lacks the form"),
        ("tables", "<html>", "no JSON"),
    ],
)
def test_a_partial_listing_fails_the_read(offline, api, end, answer, message):
    api.instead[end] = [answer]
    with pytest.raises(SourceError, match=message):
        read(install(offline, "bigquery"), "bigquery")


def test_a_service_account_signs_each_call(offline, api, monkeypatch):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "seed-bank", "client_email": "reader@example.invalid"}
    offline.write("key.json", json.dumps(account | {"private_key": key.decode(), "token_uri": f"{api.url}/token"}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(offline.folder / "key.json"))
    monkeypatch.setenv("NO_GCE_CHECK", "true")

    assert LOTS in read(install(offline, "bigquery"), "bigquery", BIGQUERY_CREDENTIALS="google")[0]
    assert api.asked[0].path == "/token"
    assert {asked.headers["authorization"] for asked in api.asked[1:]} == {"Bearer granted"}


def sampled(offline):
    records = read(install(offline, "bigquery"), "bigquery", BIGQUERY_SAMPLE_VALUES="2")[0]
    assert {LOTS, f"{LOTS}.donor", TESTS} <= records.keys()
    return [record["value"] for record in records.values() if record["kind"] == "Value"]


@pytest.mark.parametrize(
    "protection",
    [
        {"dataPolicies": [{"name": "masked"}]},
        {"dataPolicyList": {"dataPolicies": [{"name": "masked"}]}},
        {"dataGovernanceTagsInfo": {"dataGovernanceTags": {"1/pii": "high"}}},
    ],
)
def test_a_protected_column_is_not_asked_for(offline, api, protection):
    fields = api.tables["lots"]["schema"]["fields"]
    fields[1] |= {"policyTags": {"names": []}, "dataGovernanceTagsInfo": {}}
    fields[2] = {"name": "donor", "type": "STRING"} | protection

    assert sampled(offline) == ["1", "2", "rye"]
    assert [asked.query["selectedFields"] for asked in api.asked if asked.path.endswith("/data")] == ["id,species"]


def test_a_table_with_row_policies_is_not_sampled(offline, api):
    api.instead["rowAccessPolicies"] = [{"rowAccessPolicies": [{"filterPredicate": "region = 'EU'"}]}]
    assert sampled(offline) == []


@pytest.mark.parametrize("status", [400, 403])
def test_a_table_that_refuses_its_data_loses_only_its_samples(offline, api, caplog, status):
    api.tables = {"closed": api.tables["lots"]} | api.tables
    api.instead["data"] = [Answer({"error": {"errors": [{"reason": "accessDenied"}]}}, status)]

    assert sampled(offline) == ["1", "2", "rye"]
    assert "no values are sampled from BigQuery datasets/main/tables/closed" in caplog.text
