"""`graphfeed init`: drafts a producer and a mapping from a sample of the source. Start with draft.py."""
