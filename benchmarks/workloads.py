"""Input files, and the right answer to each of their rows. A row's id is its number."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import orjson

from llmbatch.simulator import answer, vector

INSTRUCTION = "Classify this review: "
SENTENCE = 'The lamp came on time, but its "warm" light is blue, and the base tips over. '


@dataclass(frozen=True)
class Prompts:
    rows: int
    characters: int = 100

    file: ClassVar[str] = "in.jsonl"
    flags: ClassVar[tuple[str, ...]] = ()

    def write(self, folder: Path) -> None:
        with (folder / self.file).open("wb") as file:
            file.writelines(orjson.dumps(self.row(number)) + b"\n" for number in range(self.rows))

    def row(self, number: int) -> dict[str, object]:
        return {"id": number, "prompt": self.prompt(number)}

    def prompt(self, number: int) -> str:
        return INSTRUCTION + self.review(number)

    def review(self, number: int) -> str:
        length = self.characters - len(INSTRUCTION)
        return f"#{number} {SENTENCE * (length // len(SENTENCE) + 1)}"[: length - 1] + "."

    def answer(self, number: int) -> object:
        return answer(self.prompt(number))


class Table(Prompts):
    """The same prompts, made by a template from a CSV file."""

    file = "in.csv"
    flags = ("--template", INSTRUCTION + "{{ review }}", "--id-field", "id")

    def write(self, folder: Path) -> None:
        with (folder / self.file).open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(("id", "review"))
            table.writerows((number, self.review(number)) for number in range(self.rows))


class Tenanted(Prompts):
    def row(self, number: int) -> dict[str, object]:
        priority = ("high", 0, "low")[number % 3]
        return super().row(number) | {"tenant": f"tenant-{number % 1000}", "priority": priority}


class Embeddings(Prompts):
    dimensions = 3072
    flags = ("--model", "text-embedding-3-small")

    def row(self, number: int) -> dict[str, object]:
        return {"id": number, "input": self.review(number), "dimensions": self.dimensions}

    def answer(self, number: int) -> object:
        return vector(self.review(number), self.dimensions)
