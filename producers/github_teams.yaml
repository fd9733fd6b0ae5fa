# The teams of each GitHub organisation that owns one of the private repositories.
http:
  url: ${GITHUB_API}/orgs/{{org}}/teams
  auth: {bearer: "${GITHUB_TOKEN:-}"}
  headers: {Accept: application/vnd.github+json}
  each:
    org:
      url: ${GITHUB_API}/${GITHUB_REPO:+repos/}${GITHUB_REPO:-user/repos}
      headers: {Accept: application/vnd.github+json}
      params: {per_page: 100}
      paginate: link_header
      records: "[@][] | [?private && owner.type == 'Organization']"
      value: owner.login
      ignore: [401, 403, 404]
  params: {per_page: 100}
  paginate: link_header
  ignore: [403, 404]
  children:
    # The members of a team include those of its child teams.
    members:
      url: ${GITHUB_API}/orgs/{{org}}/teams/{{slug}}/members
      params: {per_page: 100}
      paginate: link_header
      ignore: [403, 404]
format: json
every: ${GITHUB_EVERY:-2m}
key: name
delete_missing: true
delete_guard: "off"
fields:
  id: int
  # The id stays the same when a team or its organisation is renamed.
  name: {template: "github:team:{{id}}"}
  org: {from: org}
  slug: string
  title: {template: "{{org}}/{{slug}}"}
  members: {path: "members[].login", many: true}
