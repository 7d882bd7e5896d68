"""The ε that private rounds spend."""
