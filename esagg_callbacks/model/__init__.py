"""The aggregated model, its members, its file, and the runs that it comes from."""
