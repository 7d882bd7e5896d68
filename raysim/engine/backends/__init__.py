"""What a backend is, and the two that need no Ray. The third is `cluster/backend.py`."""
