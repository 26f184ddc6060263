"""What is kept on disk: jobs, answers, the ledger, and the worklist of a running job."""
