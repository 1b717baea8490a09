"""From rows and models to a model."""
