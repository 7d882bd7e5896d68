"""Starting a private Ray, or attaching to a cluster that is running."""
