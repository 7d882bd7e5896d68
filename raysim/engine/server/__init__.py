"""The server's side of a round: weights, aggregation and the step."""
