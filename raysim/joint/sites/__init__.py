"""What happens at a site, and the messages that leave it."""
