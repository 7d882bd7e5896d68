"""Small things that every package uses: array types, errors and keyed randomness."""
