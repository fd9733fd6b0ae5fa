# Repositories, issues, pull requests and comments, under Gitea's permissions.
# An issue or a comment has the readers of its tracker, and a tracker has those of its repository and its own teams.
graph: neo4j
map:
  gitea_users:
    node: Team
    edges:
      - {type: MEMBER_OF, from: User, key: {login: login}}
      - {type: MEMBER_OF, to: Team, key: {name: groups}}
  gitea_teams:
    node: Team
    set: {gitea_name: title}
    edges:
      - {type: MEMBER_OF, from: User, key: {login: members}}
  gitea_repos:
    node: GiteaRepo
    set: [name, description, url, private]
    access: {public: public, users: [collaborators, members], teams: [owner, admins, signed_in]}
  gitea_trackers:
    node: GiteaTracker
    access: {inherit: IN_REPO, teams: teams}
    edges:
      - {type: IN_REPO, to: GiteaRepo, key: {id: enabled_in}, reverse: HAS_TRACKER}
  gitea_issues:
    node: GiteaIssue
    set: [repo, number, title, body, state, url, is_pull_request, created, updated, closed]
    search: [title, body]
    access: {inherit: IN_TRACKER}
    edges:
      - {type: IN_TRACKER, to: GiteaTracker, key: {repo_id: repo_id, kind: tracker}, reverse: HAS_ISSUE}
      - {type: HAS_THREAD, to: GiteaThread, key: {url: url}, reverse: THREAD_OF}
      - {type: OPENED, from: GiteaUser, key: {login: author}, reverse: OPENED_BY}
      - {type: ASSIGNED_TO, to: GiteaUser, key: {login: assignees}, reverse: ASSIGNED}
      - {type: LABELLED, to: GiteaLabel, key: {name: labels}, reverse: LABELS}
      - {type: IN_MILESTONE, to: GiteaMilestone, each: milestone, key: id, set: title, reverse: HAS_ISSUE}
  gitea_comments:
    node: GiteaComment
    set: [repo, body, url, created, updated]
    search: [body]
    access: {inherit: IN_TRACKER}
    edges:
      - {type: IN_TRACKER, to: GiteaTracker, key: {repo_id: repo_id, kind: tracker}, reverse: HAS_COMMENT}
      - {type: IN_THREAD, to: GiteaThread, key: {url: thread}, reverse: HAS_COMMENT}
      - {type: WROTE, from: GiteaUser, key: {login: author}, reverse: WRITTEN_BY}
