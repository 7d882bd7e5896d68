"""The methods. Each is a small frozen object that overrides a few hooks of the shared round.

A job is checked against these classes, and a bad one is refused before torch is loaded. So none of
these files imports torch at its top, other than for type annotations.
"""
