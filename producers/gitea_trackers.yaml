# Two records for each Gitea repository: its issues and its pull requests. Each can be switched off, and a team may
# be allowed to read one and not the other.
http:
  url: ${GITEA_URL}/api/v1/repos/${GITEA_REPO:-search}
  auth: {bearer: "${GITEA_TOKEN:-}"}
  params: {sort: id, limit: 50}
  paginate: {page: page, last: full_name}
  ignore: [401, 403, 404]
  children:
    teams:
      url: ${GITEA_URL}/api/v1/repos/{{+repo.full_name}}/teams
      when: enabled
      # Gitea answers 405 for the repository of a user.
      ignore: [401, 403, 404, 405]
format: json
records: >-
  not_null(data, [@])[].[
    {repo: @, kind: 'issues', enabled: internal_tracker != null},
    {repo: @, kind: 'pulls', enabled: has_pull_requests}
  ][]
every: ${GITEA_EVERY:-10s}
key: [repo_id, kind]
delete_missing: true
delete_guard: "off"
fields:
  repo_id: {path: repo.id, type: int}
  kind: string
  # A tracker that is switched off has no repository to inherit from, and no teams, so nobody reads it.
  enabled_in: {path: "enabled && repo.id || null", type: int}
  teams:
    many: true
    path: >-
      (kind == 'issues' && teams[?contains(['read', 'write', 'admin', 'owner'], units_map."repo.issues")]
      || kind == 'pulls' && teams[?contains(['read', 'write', 'admin', 'owner'], units_map."repo.pulls")]
      )[].join('', ['gitea:team:', to_string(id)])
