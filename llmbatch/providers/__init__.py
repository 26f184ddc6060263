"""Talking to servers: HTTP, wire formats, prices, and what each failure means."""
