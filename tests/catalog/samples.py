"""A small catalogue, a small semantic model, and ways to read them."""

import threading
from contextlib import closing

from graphfeed.config.project import Project
from graphfeed.sources.registry import open_source
from tests.support import ROOT

COLUMNS = """\
database_name,schema_name,table_name,column_name,data_type,is_nullable,is_primary_key,description
Seed Bank,main,Seed-Lots,id,INT64,false,true,The lot's number
Seed Bank,main,Seed-Lots,species,STRING,true,false,=1+1
Seed Bank,main,tests,lot,INT64,true,false,"Sown, then ""counted""
by hand"
"""
_COLUMN = "database_name,schema_name,table_name,column_name"
_TERM = "glossary_name,category_name,term_name"
_ENDS = ",".join(f"{end}_{name}" for end in ("source", "target") for name in _COLUMN.split(","))
CATALOG = {
    "database": "database_name,platform,service\nSeed Bank,gcp,bigquery\n",
    "schema": "database_name,schema_name\nSeed Bank,main\n",
    "table": "database_name,schema_name,table_name,description\nSeed Bank,main,Seed-Lots,Lots\nSeed Bank,main,tests,\n",
    "column": COLUMNS,
    "value": f"{_COLUMN},value\nSeed Bank,main,Seed-Lots,species,rye\nSeed Bank,main,Seed-Lots,species,''-7\n",
    "column_references": f"{_ENDS},criteria\nSeed Bank,main,tests,lot,Seed Bank,main,Seed-Lots,id,lot = id\n",
    "query": "query_id,content\nq1,SELECT species FROM lots\n",
    "query_table": "query_id,table_id\nq1,seed_bank.main.seed_lots\nq1,elsewhere.main.notes\n",
    "query_column": "query_id,column_id\nq1,seed_bank.main.seed_lots.species\n",
    "glossary": "glossary_name,name\nbotany,Plant Words\n",
    "category": "glossary_name,category_name,category_id\nbotany,growth,C-1\n",
    "business_term": f"{_TERM},name,category_id\nbotany,growth,gr,Germination Rate,C-1\n",
    "table_term": f"database_name,schema_name,table_name,{_TERM}\nSeed Bank,main,tests,botany,growth,gr\n",
    "column_term": f"{_COLUMN},{_TERM}\nSeed Bank,main,tests,lot,botany,growth,gr\n",
}

MODEL = """\
version: 0.1.1
semantic_model:
  - name: Seed Model
    ai_context: Ask about seeds
    custom_extensions: [{vendor_name: DBT, data: '{"a":  1}'}]
    datasets:
      - name: lots
        source: seed-bank.main.seed_lots
        description: As the model sees it
        primary_key: [id]
        unique_keys: [[id, species]]
        fields:
          - name: id
            expression: {dialects: [{dialect: ANSI_SQL, expression: id}]}
            ai_context: {synonyms: [lot, "NO"], weight: 0.5}
          - name: stored
            label: "007"
            dimension: {is_time: true}
      - name: recent
        source: SELECT lot FROM tests
        fields: [{name: lot}]
    relationships:
      - {name: tested, from: recent, to: lots, from_columns: [lot, kind], to_columns: [id, species]}
    metrics:
      - name: count
        expression: {dialects: [{dialect: ANSI_SQL, expression: COUNT(*)}]}
        ai_context: {synonyms: [Lot]}
"""


def write_catalog(site, **files):
    for name, text in (files or CATALOG).items():
        site.write(f"catalog/{name}_info.csv", text)


def install(site, *connectors):
    for name in connectors:
        for side in ("producers", "consumers", "avro"):
            for file in (ROOT / side).glob(f"{name}*"):
                site.write(f"{side}/{file.name}", file.read_text(encoding="utf-8"))
    return site


def read(site, name, position=None, **variables):
    """A producer's records by id, why others were rejected by place, and its position."""
    project, records, rejected = Project.load(site.folder, variables), {}, {}
    producer = project.producer(name)
    with closing(open_source(project, name, producer, threading.Event())) as source:
        for batch in source.read(position).batches:
            position = batch.position or position
            for index, row in enumerate(batch.rows):
                record = dict(zip(producer.fields, row, strict=True))
                if index in batch.broken:
                    rejected[f"{batch.origin}{batch.marks[index]}"] = batch.broken[index]
                else:
                    records[record["id"]] = record
    return records, rejected, position
