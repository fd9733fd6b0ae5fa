# The issues and pull requests of each GitHub repository. Their readers come from github_repos.
http:
  url: ${GITHUB_API}/repos/{{+repo.full_name}}/issues
  auth: {bearer: "${GITHUB_TOKEN:-}"}
  headers: {Accept: application/vnd.github+json}
  each:
    repo:
      url: ${GITHUB_API}/${GITHUB_REPO:+repos/}${GITHUB_REPO:-user/repos}
      headers: {Accept: application/vnd.github+json}
      params: {per_page: 100}
      paginate: link_header
      records: "[@][]"
      # Switching a repository's issues off changes this value, which starts a full read that deletes them.
      value: "[id, has_issues]"
  # GitHub answers 410 if a repository's issues are switched off, and 451 if the repository is blocked.
  ignore: [410, 451]
  # In the order of creation, an edit moves no issue to another page.
  params: {state: all, sort: created, direction: asc, per_page: 100}
  paginate: link_header
  # A deleted issue or a renamed label shows only in a full read.
  cursor: {field: updated, param: since, full_every: "${GITHUB_FULL_EVERY:-1h}"}
format: json
every: ${GITHUB_EVERY:-2m}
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
  is_pull_request: {path: "pull_request.html_url != null", type: bool}
  created: {path: created_at, type: timestamp}
  updated: {path: updated_at, type: timestamp}
  closed: {path: closed_at, type: timestamp}
  author: {path: user.login}
  assignees: {path: "assignees[].login", many: true}
  labels: {path: "labels[].name", many: true}
  milestone: {fields: {id: int, title: string}}
  thread: {path: url}
  repo_id: {from: repo, path: id, type: int}
  repo: {from: repo, path: full_name}
