"""Local steps, for one client at a time or for a stack of them."""
