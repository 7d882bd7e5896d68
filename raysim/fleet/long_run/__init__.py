"""How eligible each client is over reruns with other random draws."""
