"""Mappings: from a decoded record to its part of the graph."""
