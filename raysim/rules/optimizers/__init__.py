"""The clients' and the server's optimisers."""
