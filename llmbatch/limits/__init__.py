"""Quota, concurrency and spend. Decisions take the time as an argument and do no I/O."""
