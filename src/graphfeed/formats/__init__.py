"""File formats. Each turns bytes into batches of rows."""
