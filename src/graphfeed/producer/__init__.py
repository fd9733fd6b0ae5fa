"""The producer: from a source to a topic."""
