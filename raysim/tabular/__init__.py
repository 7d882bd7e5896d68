"""One reader for tables as people save them, used for data and for traces."""
