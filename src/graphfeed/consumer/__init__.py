"""The consumer, which loads topics into a graph. Start reading at loop.py."""
