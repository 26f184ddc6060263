"""Lends the keywords of `Settings` to the public functions, for type checkers and editors."""

from collections.abc import Callable
from typing import Concatenate, Generic, ParamSpec, Protocol, TypeVar

from llmbatch.settings.fields import Settings

P = ParamSpec("P")
First = TypeVar("First")
Returned = TypeVar("Returned", covariant=True)


class WithJob(Protocol[P, Returned]):
    def __call__(self, job: int | None = None, /, *args: P.args, **settings: P.kwargs) -> Returned: ...


class Keywords(Generic[P]):
    def __init__(self, _source: Callable[P, object]) -> None: ...

    def __call__(
        self, function: Callable[Concatenate[First, ...], Returned]
    ) -> Callable[Concatenate[First, P], Returned]:
        return function

    def alone(self, function: Callable[..., Returned]) -> Callable[P, Returned]:
        return function

    def with_job(self, function: Callable[..., Returned]) -> WithJob[P, Returned]:
        return function


takes_settings = Keywords(Settings)
