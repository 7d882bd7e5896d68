"""Aggregates that discard what looks unusual, which can be an honest minority."""
