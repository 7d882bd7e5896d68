"""The methods. Each is a small frozen object that overrides a few hooks of the shared round."""
