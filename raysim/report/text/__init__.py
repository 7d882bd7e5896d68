"""A run's figures as text, for the terminal and the page alike."""
