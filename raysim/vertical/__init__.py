"""Vertical completion: sites hold different columns about overlapping people. No Ray."""
