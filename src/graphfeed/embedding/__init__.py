"""Embedding models, and the job that gives chunks their vectors."""
