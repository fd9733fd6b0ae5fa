# A data catalogue's CSV files, except column_info.csv. A record is a node with its edges, or just an edge.
python: graphfeed.catalog.folder:Folder
options:
  folder: ${CATALOG_DIR:-catalog}
encoding: ${CATALOG_ENCODING:-utf-8}
key: [kind, id]
delete_missing: true
fields:
  kind: string
  id: string
  name: string
  description: string
  platform: string
  service: string
  content: string
  value: string
  edges:
    many: true
    fields: {type: string, from_label: string, from_id: string, to_label: string, to_id: string, criteria: string}
