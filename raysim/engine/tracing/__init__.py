"""Whose model it is: the job's rules, run again on a model that is simple enough to read."""
