"""Drafts a project from a sample of its source."""
