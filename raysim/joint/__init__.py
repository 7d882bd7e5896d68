"""Joint vertical training: sites with different columns train one model together. No Ray."""
