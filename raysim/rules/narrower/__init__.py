"""Methods under which some segments train a narrower copy of the model."""
