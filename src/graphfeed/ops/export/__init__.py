"""Writes the graph's nodes to files."""
