"""Who is invited, from among the eligible. Each selector has a file."""
