"""Who was left out, why, and what it cost: the funnel, and what is read from it."""
