"""The planner: from a batch of changes to the writes that a graph needs."""
