"""The wall clock on Ray, where clients really take their time."""
