"""REST APIs and dumps over HTTP."""
