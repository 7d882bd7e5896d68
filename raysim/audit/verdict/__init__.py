"""Whether some group was lastingly left out: the evidence, its noise, and the searches."""
