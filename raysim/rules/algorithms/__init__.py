"""The methods that `algorithm.name` names. Each has a file."""
