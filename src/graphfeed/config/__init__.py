"""The project's YAML files as validated models."""
