"""The log, the roster and the online table, from files as people have them."""
