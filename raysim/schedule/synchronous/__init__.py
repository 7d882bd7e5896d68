"""Synchronous rounds, in which the server steps when a round has closed."""
