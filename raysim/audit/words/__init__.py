"""A finding in plain words."""
