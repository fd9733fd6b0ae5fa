# The dblp dump, compressed or not. Its entities are those of HTML, so it needs no DTD.
file: ${DBLP_FILE}
format: xml
records: dblp/*
key: key
version: modified
delete_missing: true
fields:
  key: {path: "@key"}
  modified: {path: "@mdate", type: date}
  kind: {path: "local-name()"}
  title: string
  year: int
  pages: string
  links: {path: ee, many: true}
  authors: {path: author, many: true, fields: {name: {path: "."}, orcid: {path: "@orcid"}}}
  editors: {path: editor, many: true}
  venue: {path: "journal | booktitle"}
  part_of: {path: crossref}
