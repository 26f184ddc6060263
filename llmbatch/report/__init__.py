"""What users are shown. It only listens."""
