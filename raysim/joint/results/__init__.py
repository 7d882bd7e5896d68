"""The folder of a joint run: its tables, checkpoints and audit. No torch."""
