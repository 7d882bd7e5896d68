"""Worker actors, each of which takes a whole run at a time."""
