"""Alerts: what is said, to whom, and how it gets there without holding a job up."""
