"""`cost-report`: what the ledger says, as a sheet that every format can draw."""
