# The items of an RSS 2.0 feed. An item that drops off the feed stays in the graph.
http:
  url: ${RSS_URL}
  # A feed is read for its newest items, even if it links to older ones.
  disregard: all
format: xml
records: rss/channel/item
namespaces: {dc: "http://purl.org/dc/elements/1.1/"}
every: ${RSS_EVERY:-10m}
key: id
fields:
  # RSS makes every element optional: the guid, or else the link, or else the title.
  id:
    path: >-
      guid[normalize-space()]
      | self::*[not(normalize-space(guid))]/link
      | self::*[not(normalize-space(guid) or normalize-space(link))]/title
  title: string
  link: string
  description: string
  published: {path: "pubDate | self::*[not(pubDate)]/dc:date", type: timestamp}
  authors: {path: "dc:creator | self::*[not(dc:creator)]/author", many: true}
  categories: {path: category, many: true}
  feed_link: {path: ../link}
  feed_title: {path: ../title}
