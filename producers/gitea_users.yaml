# Each Gitea account as a team of one, which reads the account's own repositories. That team is in gitea:admins if
# the account is a site admin, and in gitea:users unless it is restricted.
http:
  url: ${GITEA_URL}/api/v1/users/search
  auth: {bearer: "${GITEA_TOKEN:-}"}
  each:
    # Only a site admin learns the state of other accounts, and a uid of 0 lists them all.
    uid: {url: "${GITEA_URL}/api/v1/user", records: "@", value: "is_admin && `0` || id", ignore: [401]}
  params: {uid: "{{uid}}", limit: 50}
  paginate: {page: page, total: "header:X-Total-Count"}
format: json
records: data
every: ${GITEA_EVERY:-10s}
key: name
delete_missing: true
delete_guard: "off"
fields:
  id: int
  name: {template: "gitea:user:{{id}}"}
  login: {path: "active && !prohibit_login && login || null"}
  groups: {path: "[is_admin && 'gitea:admins' || null, !restricted && 'gitea:users' || null]", many: true}
