# Repositories, issues, pull requests and comments. Whoever reads a repository reads all that is in it.
graph: neo4j
map:
  github_teams:
    node: Team
    set: {github_name: title}
    edges:
      - {type: MEMBER_OF, from: User, key: {login: members}}
  github_repos:
    node: GitHubRepo
    set: [name, description, url, private]
    access: {public: public, users: collaborators, teams: teams}
  github_issues:
    node: GitHubIssue
    set: [repo, number, title, body, state, url, is_pull_request, created, updated, closed]
    search: [title, body]
    access: {inherit: IN_REPO}
    edges:
      - {type: IN_REPO, to: GitHubRepo, key: {id: repo_id}, reverse: HAS_ISSUE}
      - {type: HAS_THREAD, to: GitHubThread, key: {url: thread}, reverse: THREAD_OF}
      - {type: OPENED, from: GitHubUser, key: {login: author}, reverse: OPENED_BY}
      - {type: ASSIGNED_TO, to: GitHubUser, key: {login: assignees}, reverse: ASSIGNED}
      - {type: LABELLED, to: GitHubLabel, key: {name: labels}, reverse: LABELS}
      - {type: IN_MILESTONE, to: GitHubMilestone, each: milestone, key: id, set: title, reverse: HAS_ISSUE}
  github_comments:
    node: GitHubComment
    set: [repo, body, url, created, updated]
    search: [body]
    access: {inherit: IN_REPO}
    edges:
      - {type: IN_REPO, to: GitHubRepo, key: {id: repo_id}, reverse: HAS_COMMENT}
      - {type: IN_THREAD, to: GitHubThread, key: {url: thread}, reverse: HAS_COMMENT}
      - {type: WROTE, from: GitHubUser, key: {login: author}, reverse: WRITTEN_BY}
