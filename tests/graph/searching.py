"""`search` by words on a graph that was written without Kafka."""

from graphfeed.graph.model.inspection import Query
from graphfeed.ops.search.ranking import rank
from graphfeed.ops.search.scope import search_scope


def search_graph(inspector, layouts, text, login, limit):
    scope, query = search_scope(layouts, inspector.consumer_states()), Query(text, login, limit)
    return rank(inspector.search(scope, query), scope, query)
