"""The round, the server and the client host, with no Ray: the actors are shells around these."""
