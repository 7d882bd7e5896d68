"""The clients' side of a round: their shards, their state, training and scoring."""
