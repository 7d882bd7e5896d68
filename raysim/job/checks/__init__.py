"""Checks that span several keys, and the defaults that depend on other keys."""
