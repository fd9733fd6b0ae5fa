"""The operations behind the commands that inspect or set up a project."""
