"""The consumer: from topics to a graph."""
