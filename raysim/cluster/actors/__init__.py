"""The actor classes, the pool that holds them, and calls to them."""
