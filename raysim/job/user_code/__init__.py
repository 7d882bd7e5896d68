"""A user's own files and objects: finding them, seeding them and reporting their errors."""
