"""Batches of source rows, and their conversion to typed values."""
