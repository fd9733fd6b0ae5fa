import json
from argparse import Namespace

from graphfeed.cli.common import Commands, add_command, load_project
lazy from graphfeed.graph.backends.curiosity.schema import WorkspaceSchema
lazy from graphfeed.ops.check import check, checked_schema, schema_file


def add(commands: Commands) -> None:
    add_command(commands, "schema", run, "write the producers' Avro schemas to avro/", "PRODUCER")


def run(arguments: Namespace) -> None:
    """Also prints the schema of each Curiosity consumer, which the user must create in the workspace by hand."""
    project = load_project(arguments)
    producers, consumers = project.select(arguments.names)
    schemas = {name: checked_schema(project, name) for name in producers}
    # This looks at the unvalidated file, so that the variables of a Neo4j consumer need no value.
    not_neo4j = [name for name in consumers if project.consumers[name].data.get("graph", "neo4j") != "neo4j"]
    check(project, consumers=not_neo4j)
    for name, content in schemas.items():
        file = schema_file(project, name)
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(content, indent=2) + "\n")
        print(file.relative_to(project.folder))
    if curiosity := [name for name in not_neo4j if project.consumer(name).graph == "curiosity"]:
        print("", *WorkspaceSchema(project, curiosity).lines(), sep="\n")
