"""Random jobs whose truth is known without the audit. `benchmarks/audit.py` runs them."""
