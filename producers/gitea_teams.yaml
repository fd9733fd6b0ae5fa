# The teams of each Gitea organisation that owns one of the repositories, with the members who can sign in.
http:
  url: ${GITEA_URL}/api/v1/orgs/{{org}}/teams
  auth: {bearer: "${GITEA_TOKEN:-}"}
  each:
    org:
      url: ${GITEA_URL}/api/v1/repos/${GITEA_REPO:-search}
      params: {sort: id, limit: 50}
      paginate: {page: page, last: full_name}
      records: "not_null(data, [@])"
      value: owner.login
      ignore: [401, 403, 404]
  params: {limit: 50}
  paginate: {page: page, total: "header:X-Total-Count"}
  # There is no token, the token's user is no member, or the owner is a user.
  ignore: [401, 403, 404]
  children:
    members:
      url: ${GITEA_URL}/api/v1/teams/{{id}}/members
      params: {limit: 50}
      paginate: {page: page, total: "header:X-Total-Count"}
      # Only owners and site admins may list a team that they are not in.
      ignore: [403]
format: json
every: ${GITEA_EVERY:-10s}
key: name
delete_missing: true
delete_guard: "off"
fields:
  id: int
  # The id stays the same when a team or its organisation is renamed.
  name: {template: "gitea:team:{{id}}"}
  org: {from: org}
  team: {path: name}
  title: {template: "{{org}}/{{team}}"}
  members: {path: "members[?active && !prohibit_login].login", many: true}
