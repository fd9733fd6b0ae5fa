"""A plan that Neo4j makes for an empty graph, and keeps, must suit a large one."""

from contextlib import closing

from graphfeed.graph import graphs
from graphfeed.graph.model import Model
from graphfeed.graph.neo4j import cypher
from graphfeed.graph.shapes import EdgeShape, NodeShape
from tests.model.machine import news_project


def operators(plan):
    return [plan["operatorType"], *(name for child in plan.get("children", ()) for name in operators(child))]


def test_no_settled_statement_scans(sandbox):
    project = news_project("neo4j", "TAGGED")
    layout = Model(project, "news").layout
    with closing(graphs.connect(project, "news", layout, sandbox.driver)) as graph:
        graph.open({})
    edges = tuple(shape.id for shape in layout.shapes if isinstance(shape, EdgeShape))
    statements = [cypher.link(edges), cypher.LOCK, cypher.ANY_MARKER]
    for shape in (shape for shape in layout.shapes if isinstance(shape, NodeShape)):
        writes = (shape.id,)
        statements += [cypher.find(shape.kind), cypher.merge(shape.kind, writes), cypher.update(writes)]

    for statement in statements:
        assert statement.startswith(cypher.SETTLED)
        plan = sandbox.driver.execute_query("EXPLAIN " + statement.removeprefix(cypher.SETTLED)).summary.plan
        assert any("Seek" in name for name in operators(plan)), statement
        assert not any("Scan" in name for name in operators(plan)), statement
