"""Clients' test scores, combined at the server."""
