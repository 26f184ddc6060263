"""The pipeline: look up, schedule, pack, admit, send, store."""
