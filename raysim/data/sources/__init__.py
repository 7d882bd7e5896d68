"""The readers and generators of data, but for tables and text."""
