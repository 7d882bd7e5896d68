"""Rows that are read a batch at a time: dictionaries, uneven rows, and rows that stay on disk."""
