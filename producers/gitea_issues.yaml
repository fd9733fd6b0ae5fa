# The issues and pull requests of each Gitea repository. Their readers come from gitea_trackers.
http:
  url: ${GITEA_URL}/api/v1/repos/{{+repo.full_name}}/issues
  auth: {bearer: "${GITEA_TOKEN:-}"}
  each:
    repo:
      url: ${GITEA_URL}/api/v1/repos/${GITEA_REPO:-search}
      params: {sort: id, limit: 50}
      paginate: {page: page, last: full_name}
      records: "not_null(data, [@])[?internal_tracker || has_pull_requests && !empty && !mirror]"
      value: id
  # The search also lists some repositories that the token may not read.
  ignore: [404]
  params: {state: all, limit: 50}
  # Gitea builds its Link header from ROOT_URL, which may differ from GITEA_URL.
  paginate: {page: page, total: "header:X-Total-Count"}
  # A deleted issue or a renamed label shows only in a full read.
  cursor: {field: updated, param: since, format: iso, full_every: "${GITEA_FULL_EVERY:-1m}"}
format: json
every: ${GITEA_EVERY:-10s}
key: id
version: updated
delete_missing: true
delete_guard: close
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
  is_pull_request: {path: "pull_request != null", type: bool}
  tracker: {path: "pull_request && 'pulls' || 'issues'"}
  repo_id: {from: repo, path: id, type: int}
  repo: {from: repo, path: full_name}
