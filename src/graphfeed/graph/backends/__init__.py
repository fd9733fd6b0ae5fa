"""The graphs that graphfeed can write to."""
