"""The types that describe a graph, its provenance and the changes to it."""
