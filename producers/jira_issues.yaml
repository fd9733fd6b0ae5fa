# The issues of one Jira Cloud project. Version 2 of the API gives descriptions as text.
http:
  url: ${JIRA_URL}/rest/api/2/search/jql
  auth: {basic: {username: "${JIRA_EMAIL}", password: "${JIRA_TOKEN}"}}
  params:
    # JQL reads a bare number as milliseconds since 1970, and a quoted time in the account's own zone.
    jql: project = "${JIRA_PROJECT}" AND updated >= {{since}} ORDER BY created ASC
    fields: summary,description,status,issuetype,priority,created,updated,reporter,assignee,labels,parent,issuelinks
    maxResults: 100
  paginate: {token: nextPageToken, param: nextPageToken, last: isLast}
  # A deleted or moved issue shows only in a full read.
  cursor: {field: updated, param: since, format: millis, full_every: "${JIRA_FULL_EVERY:-1h}"}
format: json
records: issues
every: ${JIRA_EVERY:-1m}
key: id
version: updated
delete_missing: true
fields:
  id: string
  key: string
  summary: {path: fields.summary}
  description: {path: fields.description}
  status: {path: fields.status.name}
  type: {path: fields.issuetype.name}
  priority: {path: fields.priority.name}
  created: {path: fields.created, type: timestamp}
  updated: {path: fields.updated, type: timestamp}
  reporter: {path: fields.reporter, fields: {id: {path: accountId}, name: {path: displayName}}}
  assignee: {path: fields.assignee, fields: {id: {path: accountId}, name: {path: displayName}}}
  labels: {path: fields.labels, many: true}
  parent: {path: fields.parent.id}
  # Both ends of a link list it. Only the issue that it starts from creates the edge.
  links:
    path: "fields.issuelinks[?outwardIssue]"
    many: true
    fields: {id: {path: outwardIssue.id}, kind: {path: type.outward}}
  # Jira's permission schemes and security levels are not read, so these two say who reads every issue.
  readers: {template: "${JIRA_READERS:-}", split: ","}
  public: {template: "${JIRA_PUBLIC:-false}", type: bool}
