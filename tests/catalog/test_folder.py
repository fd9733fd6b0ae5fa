"""The catalogue's CSV files."""

import csv
import hashlib

import pytest

from graphfeed import FormatConnectorProtocol, SourceError
from graphfeed.catalog.connectors import CatalogConnector
from graphfeed.testing.conformance import check_connector
from tests.catalog.samples import COLUMNS, install, read, write_catalog

LOTS, TESTS = "seed_bank.main.seed_lots", "seed_bank.main.tests"
HEADER = "database_name,schema_name,table_name"


def test_the_files_become_a_graph_that_survives_an_export(site):
    write_catalog(install(site, "catalog"))
    assert site.sandbox.run(site.project).counts["rejected"] == 0

    assert site.column("MATCH (n:Database) RETURN [n.id, n.name, n.platform]") == [["seed_bank", "Seed Bank", "GCP"]]
    assert site.column("MATCH (n:Column {name: 'id'}) RETURN [n.type, n.nullable]") == [["INT64", False]]
    assert site.column("MATCH (n:Category|BusinessTerm) RETURN n.name") == ["Germination Rate", "growth"]
    assert site.column("MATCH (n:Value {value: 'rye'}) RETURN n.id") == [
        f"{LOTS}.species.{hashlib.md5(b'rye').hexdigest()}"
    ]
    assert site.column("MATCH ()-[e:REFERENCES]->() RETURN e.criteria") == ["lot = id"]
    assert site.edges("HAS_COLUMN") == [(LOTS, f"{LOTS}.id"), (LOTS, f"{LOTS}.species"), (TESTS, f"{TESTS}.lot")]
    assert site.edges("HAS_BUSINESS_TERM") == [("C-1", "botany.growth.gr")]
    assert site.edges("TAGGED_WITH") == [(TESTS, "botany.growth.gr"), (f"{TESTS}.lot", "botany.growth.gr")]
    assert site.edges("USES_TABLE") == [("q1", "elsewhere.main.notes"), ("q1", LOTS)]
    indexed = site.column("SHOW FULLTEXT INDEXES YIELD labelsOrTypes RETURN labelsOrTypes[0]")
    assert indexed == ["BusinessTerm", "Column", "Schema", "Table"]

    before = site.sandbox.snapshot()
    site.command("export", "catalog", "-o", "out")
    assert len(list((site.folder / "out").iterdir())) == 14
    with (site.folder / "out/column_info.csv").open(newline="") as file:
        assert [row["description"] for row in csv.DictReader(file)][1] == "'=1+1"
    site.sandbox.empty_graph()
    with CatalogConnector(site.folder / "out") as connector:
        assert connector.ingest().counts["rejected"] == 0
    assert site.sandbox.snapshot() == before


def test_the_connector_conforms_and_follows_an_edit_and_a_dropped_column(site):
    write_catalog(site)

    def change():
        kept = [line for line in COLUMNS.splitlines(keepends=True) if ",species," not in line]
        write_catalog(site, column="".join(kept).replace("The lot's number", "Edited"))

    def make(driver):
        return CatalogConnector(site.folder / "catalog", driver=driver)

    check_connector(make, site.sandbox, change)
    assert isinstance(make(None), FormatConnectorProtocol)
    assert site.column("MATCH (n:Column|Value) RETURN n.id") == [f"{LOTS}.id", f"{TESTS}.lot"]
    assert site.column("MATCH (n:Column {name: 'id'}) RETURN n.description") == ["Edited"]


def test_the_first_name_keeps_an_id_and_a_blank_name_is_rejected(offline):
    write_catalog(install(offline, "catalog"), table=f"{HEADER}\nd,s,Order-Items\nd,s,order_items\nd,,x\n")
    records, rejected, _ = read(offline, "catalog")

    assert {id: record["name"] for id, record in records.items()} == {"d.s.order_items": "Order-Items"}
    assert "collides with that of line 2" in rejected["catalog/table_info.csv:3"]
    assert '"schema_name" is blank' in rejected["catalog/table_info.csv:4"]


def test_a_spreadsheets_file_is_read_once_and_absent_files_are_skipped(offline, caplog):
    saved = "\ufeffOur tables\r\n\r\nDatabase Name;Schema Name;Table Name;Descripton\r\nd;s;t;x\r\n"
    write_catalog(install(offline, "catalog"), table=saved)
    records, _, position = read(offline, "catalog")

    assert list(records) == ["d.s.t"]
    assert "column 4 is not read" in caplog.text
    assert read(offline, "catalog", position)[0] == read(offline, "catalog_columns")[0] == {}


def test_a_column_is_known_by_an_id_of_its_own_and_a_typo_is_named_once(offline, caplog):
    columns = f"{HEADER},column_name,column_id,data_type,descripton\nd,s,t,c,d.own,INT64,x\n"
    uses = "query_id,column_id\nq,d.own\nq,d.s.t.c\n"
    write_catalog(install(offline, "catalog"), column=columns, query_column=uses)

    assert list(read(offline, "catalog")[0]) == ["Query q -> d.own"]
    assert read(offline, "catalog_columns")[0]["d.own"]["type"] == "INT64"
    assert caplog.text.count("is not read") == caplog.text.count("column 7 is not read") == 1


def test_a_wrong_folder_or_header_fails_the_read(offline):
    write_catalog(install(offline, "catalog"), table="table_name\nt\n")
    for folder, cause in ("none", "cannot list"), ("producers", "no file of a catalogue"), ("catalog", "no header"):
        with pytest.raises(SourceError, match=cause):
            read(offline, "catalog", CATALOG_DIR=folder)
