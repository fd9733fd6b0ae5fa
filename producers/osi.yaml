# OSI semantic models, from a file, a glob or a folder. A record is a node with its edges, or just an edge.
python: graphfeed.catalog.osi:Osi
options:
  file: ${OSI_FILE:-osi}
encoding: ${OSI_ENCODING:-utf-8}
key: [kind, id]
delete_missing: true
fields:
  kind: string
  id: string
  name: string
  description: string
  osi_version: string
  source: string
  content: string
  primary_key: {many: true}
  unique_keys: string
  label: string
  is_primary_key: bool
  is_foreign_key: bool
  is_time_dimension: bool
  from_columns: {many: true}
  to_columns: {many: true}
  dialect: string
  expression: string
  vendor_name: string
  data: string
  edges:
    many: true
    fields: {type: string, from_label: string, from_id: string, to_label: string, to_id: string, criteria: string}
