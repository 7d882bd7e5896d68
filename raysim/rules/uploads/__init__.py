"""What `[compression]` and `[privacy]` do to an update before it is sent."""
