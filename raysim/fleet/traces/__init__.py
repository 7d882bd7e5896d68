"""Real devices: traces of their gates and tables of their speeds, read from files."""
