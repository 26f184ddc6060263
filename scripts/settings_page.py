"""Prints docs/settings.md from the declarations of the settings."""

from itertools import groupby

from llmbatch.settings.fields import DECLARATIONS, explained, flag

INTRODUCTION = """# Settings

A setting has four spellings: `--max-tokens 50`, `LLMBATCH_MAX_TOKENS=50`, `max_tokens = 50` in
`llmbatch.toml` (in the current folder), and `max_tokens=50` in Python. A flag or keyword beats the row's own
field, which beats the environment, which beats the file.

A TIME is seconds, or has a unit: `500ms`, `90s`, `10m`, `2h`, `7d`. A SHARE is `70%` or `0.7`."""


def page() -> str:
    lines, panel = [INTRODUCTION], None
    panels = {name: (panel := declared.panel or panel) for name, declared in DECLARATIONS.items()}
    for title, names in groupby(panels, panels.get):
        lines += ["", f"## {title}", "", "| Setting | Meaning |", "|---|---|", *map(row, names)]
    return "\n".join(lines) + "\n"


def row(name: str) -> str:
    declared = DECLARATIONS[name]
    typed = " ".join(filter(None, (declared.short and f"{declared.short},", flag(name), declared.metavar)))
    usage = f"`{typed}`" if declared.panel else f"`{name}`, a table in `llmbatch.toml`"
    return "| {} | {} |".format(*(cell.replace("|", "\\|") for cell in (usage, explained(name))))


if __name__ == "__main__":
    print(page(), end="")
