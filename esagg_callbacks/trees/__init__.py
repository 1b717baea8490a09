"""How a model reads features and labels, whatever its framework."""
