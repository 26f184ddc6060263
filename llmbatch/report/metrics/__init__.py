"""A job's figures for programs: a JSON summary and a Prometheus file."""
