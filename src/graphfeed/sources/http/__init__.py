"""REST APIs and dumps over HTTP. Start reading at `HttpSource.read` in source.py."""
