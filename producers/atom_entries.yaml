# The entries of an Atom feed. An entry that drops off the feed stays in the graph.
http:
  url: ${ATOM_URL}
  # A feed is read for its newest items, even if it links to older ones.
  disregard: all
format: xml
records: feed/entry
namespaces: {a: "http://www.w3.org/2005/Atom"}
every: ${ATOM_EVERY:-10m}
key: id
version: updated
fields:
  id: string
  title: string
  link: {path: "a:link[@rel='alternate' or not(@rel)]/@href"}
  summary: string
  content: string
  published: timestamp
  updated: timestamp
  # An entry without authors takes those of its source, or else of the feed.
  authors:
    path: >-
      a:author/a:name
      | self::*[not(a:author)]/a:source/a:author/a:name
      | self::*[not(a:author or a:source/a:author)]/../a:author/a:name
    many: true
  categories: {path: category/@term, many: true}
  feed_id: {path: ../id}
  feed_title: {path: ../title}
