"""File formats. Each turns bytes into batches of rows. base.py says how to add one."""
