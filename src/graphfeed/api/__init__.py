"""The Python interface that runs a project in stages."""
