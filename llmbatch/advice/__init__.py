"""What to know before spending: what a job would cost, and how far it can be packed."""
