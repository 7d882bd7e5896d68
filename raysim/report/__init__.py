"""What a person reads: the progress bar and the summaries in the terminal."""
