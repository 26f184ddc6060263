"""Makes a command's flags from the declarations of the settings."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Annotated, Any

import typer

from llmbatch.settings import Settings
from llmbatch.settings.fields import DECLARATIONS, explained, flag
from llmbatch.settings.sources import as_typed

Command = Callable[..., None]


def with_settings(*only: str, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """The command's `**flags` receives the settings that were typed, and no others."""
    names = [name for name in only or DECLARATIONS if DECLARATIONS[name].panel and name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def invoke(**values: Any) -> None:
            typed = {name: value for name in names if (value := values.pop(name)) not in (None, False, [])}
            command(**values, **as_typed(typed))

        *own, _flags = inspect.signature(command).parameters.values()
        parameters = [*own, *(_parameter(name, grouped=not only) for name in names)]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return invoke

    return decorate


def _parameter(name: str, grouped: bool) -> inspect.Parameter:
    declared, default = DECLARATIONS[name], getattr(Settings, name)
    is_switch = default is False
    option = typer.Option(
        *filter(None, (flag(name), declared.short)),
        metavar=declared.metavar or " ",
        help=explained(name),
        show_default=False,
        rich_help_panel=declared.panel if grouped else None,
    )
    kind = bool if is_switch else (list[str] if declared.repeats else str) | None
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if is_switch else None,
        annotation=Annotated[kind, option],
    )
