"""From a real deployment's log to its audit, and from a simulated run to such a log."""
