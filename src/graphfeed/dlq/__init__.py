"""The dead-letter topic, and the limit on how many records may be rejected."""
