"""The larger built-in models."""
