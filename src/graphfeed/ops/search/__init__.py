"""Searches a graph as one user, by words and by meaning."""
