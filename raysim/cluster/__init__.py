"""Ray: starting it, the client actor and the driver actor. No other package imports it."""
