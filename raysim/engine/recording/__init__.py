"""What a run writes: its tables and its checkpoints."""
