"""Plays and transcripts as next-word or next-character rows."""
