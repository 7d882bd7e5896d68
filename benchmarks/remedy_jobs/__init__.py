"""The fleets and the remedies of benchmarks/remedies.py."""
