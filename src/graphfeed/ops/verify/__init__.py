"""Compares the graph with the topics, and repairs the differences."""
