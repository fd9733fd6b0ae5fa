"""The ready-made connectors."""
