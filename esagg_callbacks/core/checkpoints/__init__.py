"""Which rounds are recorded, when a run stops, and sums over what was recorded."""
