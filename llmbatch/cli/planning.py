"""The commands around the Batch API: what a job would cost, and calling one off."""

import typer

commands = typer.Typer()
