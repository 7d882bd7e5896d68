"""Synchronous rounds, in which all work ends before the server steps."""
