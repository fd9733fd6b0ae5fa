"""Shows what a project's first records would make, without servers."""
