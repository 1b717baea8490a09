"""Schedules, stopping, losses, metrics, recordings and weightings. Knows no framework."""
