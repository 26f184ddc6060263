"""Prompts made from a record's fields."""

from contextlib import suppress

from llmbatch.errors import RowError
from llmbatch.jsonio import Json
from llmbatch.rows.records import as_text, find_field, no_such_field


class Template:
    """A Jinja template, run in a sandbox. `fields` holds the names that it uses, in order."""

    def __init__(self, source: str) -> None:
        from llmbatch.rows.sandbox import SandboxedTemplate  # Jinja is slow to import.

        self._sandboxed = SandboxedTemplate(source)
        self._blanks = self._sandboxed.as_blanks()
        self.fields = self._sandboxed.fields
        self.hollow: str | None = None  # The prompt of a row whose fields are all empty.
        with suppress(RowError):
            self.hollow = self.render(dict.fromkeys(self.fields, ""))

    def render(self, fields: Json) -> str:
        if self._blanks is None:
            return self._sandboxed.render(fields)
        parts = []
        for text, name in self._blanks:
            if name:
                key = find_field(fields, name)
                if key is None:
                    raise RowError(no_such_field(fields, name))
                text = as_text(fields[key])
            parts.append(text)
        return "".join(parts)
