"""The local Kafka and Neo4j, and how a command finds its servers."""
