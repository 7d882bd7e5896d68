"""`raysim advise`: search an operator's settings for one that helps the worst-served group."""
