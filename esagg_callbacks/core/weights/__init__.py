"""From checkpoints to their weights."""
