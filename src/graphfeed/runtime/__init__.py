"""Runs producers and consumers as supervised processes."""
