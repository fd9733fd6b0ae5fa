# The comments on the issues and pull requests of each Gitea repository. Their readers come from gitea_trackers.
http:
  url: ${GITEA_URL}/api/v1/repos/{{+repo.full_name}}/issues/comments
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
  params: {limit: 50}
  paginate: {page: page, total: "header:X-Total-Count"}
  # A deleted comment shows only in a full read.
  cursor: {field: updated, param: since, format: iso, full_every: "${GITEA_FULL_EVERY:-1m}"}
format: json
every: ${GITEA_EVERY:-10s}
key: id
version: updated
delete_missing: true
delete_guard: close
fields:
  id: int
  body: string
  url: {path: html_url}
  created: {path: created_at, type: timestamp}
  updated: {path: updated_at, type: timestamp}
  author: {path: user.login}
  # A comment names its issue only by the issue's address.
  thread: {path: "pull_request_url || issue_url"}
  tracker: {path: "pull_request_url && 'pulls' || 'issues'"}
  repo_id: {from: repo, path: id, type: int}
  repo: {from: repo, path: full_name}
