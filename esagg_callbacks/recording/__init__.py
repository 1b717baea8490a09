"""Validation margins in memory: the public Recording, and the stores that make one."""
