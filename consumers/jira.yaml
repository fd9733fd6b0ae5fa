# Issues, with their people, labels, parents and links.
graph: neo4j
map:
  jira_issues:
    node: JiraIssue
    set: [key, summary, description, status, type, priority, created, updated]
    search: [summary, description]
    access: {users: readers, public: public}
    edges:
      - {type: REPORTED, from: JiraUser, each: reporter, key: id, set: name, reverse: REPORTED_BY}
      - {type: ASSIGNED_TO, to: JiraUser, each: assignee, key: id, set: name, reverse: ASSIGNED}
      - {type: LABELLED, to: JiraLabel, key: {name: labels}, reverse: LABELS}
      - {type: CHILD_OF, to: JiraIssue, key: {id: parent}, reverse: PARENT_OF}
      - {type: LINKS_TO, to: JiraIssue, each: links, key: id, properties: kind, reverse: LINKED_FROM}
