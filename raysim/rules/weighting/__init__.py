"""The weights that `algorithm.weighting` names. Each has a file."""
