"""llmbatch and its peers, measured against the simulator. `python -m benchmarks --help` lists them."""
