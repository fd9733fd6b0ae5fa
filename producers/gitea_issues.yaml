# The issues of one Gitea repository. GITEA_REPO is OWNER/NAME.
http:
  url: ${GITEA_URL}/api/v1/repos/${GITEA_REPO}/issues
  auth: {bearer: "${GITEA_TOKEN:-}"}
  params: {state: all, type: issues, limit: 50}
  # Gitea builds its Link header from ROOT_URL, which may differ from GITEA_URL.
  paginate: {page: page}
  # A deleted issue or a renamed label shows only in a full read.
  cursor: {field: updated, param: since, format: iso, full_every: "${GITEA_FULL_EVERY:-1m}"}
format: json
every: ${GITEA_EVERY:-10s}
key: id
version: updated
delete_missing: true
fields:
  id: int
  number: int
  title: string
  body: string
  state: string
  url: {path: html_url}
  created: {path: created_at, type: timestamp}
  updated: {path: updated_at, type: timestamp}
  closed: {path: closed_at, type: timestamp}
  author: {path: user.login}
  assignees: {path: "assignees[].login", many: true}
  labels: {path: "labels[].name", many: true}
  milestone: {fields: {id: int, title: string}}
