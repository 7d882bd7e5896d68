"""Trying a model on a few rows before the run starts."""
