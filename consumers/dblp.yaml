# Works, with their authors and venues. dblp adds a number to a name that people share, so names are unique.
graph: neo4j
map:
  dblp_works:
    node: DblpWork
    set: [kind, title, year, pages, links, editors, part_of, modified]
    search: [title]
    edges:
      - {type: WROTE, from: DblpPerson, each: authors, key: name, set: orcid, search: name, reverse: WRITTEN_BY}
      - {type: PUBLISHED_IN, to: DblpVenue, key: {name: venue}, reverse: PUBLISHED}
