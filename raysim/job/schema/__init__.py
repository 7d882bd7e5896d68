"""The keys of a job file and a cluster file, with their types and defaults."""
