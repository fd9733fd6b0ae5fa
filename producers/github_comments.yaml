# The comments on the issues and pull requests of each GitHub repository. Their readers come from github_repos.
http:
  url: ${GITHUB_API}/repos/{{+repo.full_name}}/issues/comments
  auth: {bearer: "${GITHUB_TOKEN:-}"}
  headers: {Accept: application/vnd.github+json}
  each:
    repo:
      url: ${GITHUB_API}/${GITHUB_REPO:+repos/}${GITHUB_REPO:-user/repos}
      headers: {Accept: application/vnd.github+json}
      params: {per_page: 100}
      paginate: link_header
      records: "[@][]"
      value: "[id, has_issues]"
  ignore: [410, 451]
  params: {sort: created, direction: asc, per_page: 100}
  paginate: link_header
  # A deleted comment shows only in a full read.
  cursor: {field: updated, param: since, full_every: "${GITHUB_FULL_EVERY:-1h}"}
format: json
every: ${GITHUB_EVERY:-2m}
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
  thread: {path: issue_url}
  repo_id: {from: repo, path: id, type: int}
  repo: {from: repo, path: full_name}
