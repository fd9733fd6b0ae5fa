"""XML. Start with reader.py, which says how the other modules fit together."""
