"""The Neo4j back end."""
