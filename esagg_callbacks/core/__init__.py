"""What knows no trees: losses, checkpoints and their weights."""
