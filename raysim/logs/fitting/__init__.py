"""A job whose fleet behaves like the log's."""
