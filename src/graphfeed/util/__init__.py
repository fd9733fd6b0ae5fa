"""Small helpers that know nothing of graphfeed's domain."""
