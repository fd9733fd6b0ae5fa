"""A plan that Neo4j makes for an empty graph, and keeps, must suit a large one."""

from contextlib import closing

from graphfeed.graph.backends import registry
from graphfeed.graph.backends.neo4j import cypher
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.schema import EdgeSchema, NodeSchema, of_class
from tests.graph.machine import news_project


def operators(plan):
    return [plan["operatorType"], *(name for child in plan.get("children", ()) for name in operators(child))]


def test_no_statement_with_a_fixed_plan_scans(sandbox):
    project = news_project("neo4j", "TAGGED")
    layout = ProjectMappings(project, "news").layout
    with closing(registry.connect(project, "news", layout, sandbox.driver)) as graph:
        graph.open({})
    edges = tuple(of_class(EdgeSchema, layout.elements))
    statements = [cypher.link(edges), cypher.LOCK, cypher.ANY_MARKER]
    for node in of_class(NodeSchema, layout.elements):
        writes = (node.write,)
        statements += [cypher.find(node.node_type), cypher.merge(node.node_type, writes), cypher.update(writes)]

    for statement in statements:
        assert statement.startswith(cypher.FIXED_PLAN)
        plan = sandbox.driver.execute_query("EXPLAIN " + statement.removeprefix(cypher.FIXED_PLAN)).summary.plan
        assert any("Seek" in name for name in operators(plan)), statement
        assert not any("Scan" in name for name in operators(plan)), statement
