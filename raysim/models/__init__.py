"""The built-in models, their losses, and a model's weights as one flat vector."""
