"""From a job for joint training to its finished folder."""
