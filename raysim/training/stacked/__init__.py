"""The stacked trainer, which trains many clients in each tensor operation."""
