"""The commands that look after the state folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from llmbatch.cli.options import with_settings
from llmbatch.errors import UsageError
from llmbatch.settings import parsers, resolve
from llmbatch.settings.sources import parse

if TYPE_CHECKING:
    from llmbatch.store.state import State

commands = typer.Typer()
cache = typer.Typer(no_args_is_help=True, help="Look after stored answers. The spend history always stays.")
commands.add_typer(cache, name="cache")

Format = Annotated[Literal["table", "json"], typer.Option(help="How to print it.")]


@contextmanager
def existing_state(flags: dict[str, Any]) -> Iterator["State"]:
    """A command that only looks leaves no state folder behind: where there is none, it sees an empty one."""
    from tempfile import TemporaryDirectory

    from llmbatch.store.journal import recover
    from llmbatch.store.state import DATABASE, open_state

    folder = Path(resolve(flags).settings.state_dir)
    with (
        TemporaryDirectory() as empty,
        open_state(folder if (folder / DATABASE).exists() else Path(empty)) as state,
    ):
        recover(state)
        yield state


@commands.command()
@with_settings("state_dir")
def jobs(format: Format = "table", **flags: Any) -> None:
    """List jobs with their progress, running ones too."""
    from llmbatch.report.inventory import print_jobs

    with existing_state(flags) as state:
        print_jobs(state, format)


@cache.command()
@with_settings("state_dir")
def stats(format: Format = "table", **flags: Any) -> None:
    """Show how many answers are stored, how old they are and what they cost."""
    from llmbatch.report.inventory import print_cache

    with existing_state(flags) as state:
        print_cache(state, format)


@cache.command()
@with_settings("state_dir")
def prune(
    older_than: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 30d. Default: the cache_ttl setting.")
    ] = None,
    **flags: Any,
) -> None:
    """Remove old answers, except those of unfinished jobs."""
    age = (
        parse(parsers.duration, older_than, "--older-than")
        if older_than
        else resolve(flags).settings.cache_ttl
    )
    if age is None:
        raise UsageError("Say which answers to remove, such as --older-than 30d.")
    _remove(flags, age, unfinished_too=False)


@cache.command()
@with_settings("state_dir")
def clear(
    force: Annotated[bool, typer.Option("--force", help="Remove those of unfinished jobs too.")] = False,
    **flags: Any,
) -> None:
    """Remove every answer, except those of unfinished jobs."""
    _remove(flags, 0, unfinished_too=force)


@cache.command()
@with_settings("state_dir")
def repair(**flags: Any) -> None:
    """Save what can still be read of a damaged database, and keep the old file."""
    from llmbatch.phrases import counted
    from llmbatch.report.words import short_path
    from llmbatch.store.repair import repair

    answers, old = repair(Path(resolve(flags).settings.state_dir))
    typer.echo(f"Saved {counted(answers, 'answer')}. The old database is now {short_path(old)}.", err=True)


def _remove(flags: dict[str, Any], age: float, *, unfinished_too: bool) -> None:
    from llmbatch.phrases import counted
    from llmbatch.store.cache import remove

    with existing_state(flags) as state:
        removed, kept = remove(state, age, unfinished_too=unfinished_too)
    spared = f" Kept {kept:,} for unfinished jobs; `cache clear --force` removes those too." if kept else ""
    typer.echo(f"Removed {counted(removed, 'answer')}.{spared}", err=True)
