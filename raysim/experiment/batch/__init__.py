"""Many jobs, each into a folder of its own, and as many at once as the machines have room for."""
