"""Kafka clients, topics, the message envelope and the state topic."""
