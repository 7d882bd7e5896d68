"""A real deployment's log: reading it, following its funnel, and fitting a fleet to it."""
