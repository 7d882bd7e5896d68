"""Who is there: segments, speeds and gates, as arrays with one entry per client."""
