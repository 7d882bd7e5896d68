"""Sources and partitions: files in, shards out."""
