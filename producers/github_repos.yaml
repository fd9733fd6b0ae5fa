# Every GitHub repository of the token's user, or only GITHUB_REPO (OWNER/NAME), with those who may read it.
# Permissions have no cursor, so each poll reads them all.
http:
  url: ${GITHUB_API}/${GITHUB_REPO:+repos/}${GITHUB_REPO:-user/repos}
  auth: {bearer: "${GITHUB_TOKEN:-}"}
  headers: {Accept: application/vnd.github+json}
  params: {per_page: 100}
  paginate: link_header
  # If the token is refused or loses sight of GITHUB_REPO, the readers are unknown, and the grants are withdrawn.
  ignore: [401, 403, 404]
  children:
    # GitHub Enterprise Server in private mode shows a visitor nothing, so ask it as a visitor would.
    as_visitor:
      url: ${GITHUB_API}/repos/{{+full_name}}
      when: "private == `false` && !starts_with(html_url, 'https://github.com/')"
      anonymous: true
      records: "@"
      ignore: [401, 403, 404]
    # This list also has those who read through a team, a base permission or ownership. It needs write access.
    collaborators:
      url: ${GITHUB_API}/repos/{{+full_name}}/collaborators
      when: "private || !as_visitor && !starts_with(html_url, 'https://github.com/')"
      params: {affiliation: all, per_page: 100}
      paginate: link_header
      ignore: [403, 404]
    teams:
      url: ${GITHUB_API}/repos/{{+full_name}}/teams
      when: "private && owner.type == 'Organization'"
      params: {per_page: 100}
      paginate: link_header
      ignore: [403, 404]
format: json
# The response is a list of repositories, or a single one.
records: "[@][]"
every: ${GITHUB_EVERY:-2m}
key: id
delete_missing: true
delete_guard: "off"
fields:
  id: int
  name: {path: full_name}
  description: string
  url: {path: html_url}
  private: bool
  public:
    path: "private == `false` && (starts_with(html_url, 'https://github.com/') || as_visitor[0].id == id)"
    type: bool
  collaborators: {path: "collaborators[].login", many: true}
  teams: {path: "teams[].join('', ['github:team:', to_string(id)])", many: true}
