"""The round, the server and the client host, with no Ray. A backend hosts them."""
