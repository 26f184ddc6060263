"""The errors that llmbatch raises. Each message is written for the user, and says what to do."""


class LlmbatchError(Exception):
    """The base of every error here."""

    exit_code = 2


class UsageError(LlmbatchError):
    """A setting, a path or the input is wrong. Nothing was sent."""


class RowError(UsageError):
    """One row cannot be turned into a request."""


class StoppedError(LlmbatchError):
    """The work cannot go on for now. What was paid for is kept."""

    exit_code = 3


class Signalled(KeyboardInterrupt):
    """A signal that asks the program to end, raised where Ctrl-C would be."""

    def __init__(self, number: int) -> None:
        self.number = number
