# Every Gitea repository that the token sees, or only GITEA_REPO (OWNER/NAME), with those who may read all of it.
# Permissions have no cursor, so each poll reads them all.
http:
  url: ${GITEA_URL}/api/v1/repos/${GITEA_REPO:-search}
  auth: {bearer: "${GITEA_TOKEN:-}"}
  params: {sort: id, limit: 50}
  # The search lists repositories under `data`. A single repository has `full_name`, and no further page.
  paginate: {page: page, last: full_name}
  # If the token is refused or loses sight of GITEA_REPO, the readers are unknown, and the grants are withdrawn.
  ignore: [401, 403, 404]
  children:
    # No field tells whether Gitea has REQUIRE_SIGNIN_VIEW, so ask for the repository as a visitor would.
    as_visitor:
      url: ${GITEA_URL}/api/v1/repos/{{+full_name}}
      when: "!private && owner.visibility == 'public'"
      anonymous: true
      records: "@"
      ignore: [401, 403, 404]
    collaborators:
      url: ${GITEA_URL}/api/v1/repos/{{+full_name}}/collaborators
      when: "!as_visitor"
      params: {limit: 50}
      paginate: {page: page, total: "header:X-Total-Count"}
      ignore: [401, 403, 404]
      children:
        # Gitea does not always honour a restricted user's read access to a repository that is not private.
        access:
          url: ${GITEA_URL}/api/v1/repos/{{+^full_name}}/collaborators/{{login}}/permission
          when: restricted
          records: "@"
          ignore: [403, 404]
    # An internal repository is a public one of a private owner. The members of that organisation may read it.
    members:
      url: ${GITEA_URL}/api/v1/orgs/{{owner.login}}/members
      when: internal
      params: {limit: 50}
      paginate: {page: page}
      ignore: [404]
format: json
records: "not_null(data, [@])"
every: ${GITEA_EVERY:-10s}
key: id
delete_missing: true
delete_guard: "off"
fields:
  id: int
  name: {path: full_name}
  description: string
  url: {path: html_url}
  private: bool
  public: {path: "as_visitor[0].id == id", type: bool}
  # Gitea tells only a site admin whether another account is active, so for other tokens these lists lack it.
  collaborators:
    path: "collaborators[?active && !prohibit_login && (!restricted || access[?permission != 'none'])].login"
    many: true
  members: {path: "members[?active && !prohibit_login && !restricted].login", many: true}
  # These three name teams of gitea_users.
  owner_id: {path: owner.id, type: int}
  owner: {template: "gitea:user:{{owner_id}}"}
  admins: {template: "gitea:admins"}
  signed_in: {path: "!private && contains(['public', 'limited'], owner.visibility) && 'gitea:users' || null"}
