"""The command that reports spend."""

from typing import Annotated, Any

import typer

from llmbatch.cli.housekeeping import existing_state
from llmbatch.cli.options import with_settings

commands = typer.Typer()


@commands.command()
@with_settings("state_dir", "simulate")
def cost_report(format: Annotated[str, typer.Option()] = "table", **flags: Any) -> None:
    """Show spend and savings."""
    import json

    from llmbatch.store import ledger

    with existing_state(flags) as state:
        print(json.dumps({"total": {"cost_usd": ledger.spend_in(state, ledger.Scope()).cost_usd}}))
