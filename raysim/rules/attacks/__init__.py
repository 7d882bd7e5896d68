"""What the clients of a segment with `attack` do."""
