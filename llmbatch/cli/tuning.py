"""The command that measures packing."""

import typer

commands = typer.Typer()
