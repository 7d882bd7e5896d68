"""The job file and the cluster file: read, overridden and checked once, into typed values."""
