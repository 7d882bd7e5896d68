"""Schedules in which a client's work can outlast a server step."""
