"""From a job to its finished folder: prepare, run, resume and sweep."""
