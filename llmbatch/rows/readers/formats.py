"""Tells a file's format from its name and its first lines."""

import re
from collections.abc import Collection
from json import JSONDecoder

from llmbatch.errors import UsageError
from llmbatch.rows.readers.header import Header, find_header
from llmbatch.rows.readers.textfile import TextFile

_BY_SUFFIX = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".txt": "text",
    ".parquet": "parquet",
}
_FOREIGN = {
    b"PK\x03\x04": "an Excel workbook or a zip archive. Save the sheet as CSV UTF-8, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook or another Office file. Save the sheet as CSV UTF-8",
    b"%PDF-": "a PDF. List such files in a column of the input, and name it with --attach",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2. Unpack it, or use gzip",
}
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*([{\]]|"(?:[^"\\]|\\.)*+"\s*[,\]]))')


def refuse_foreign(file: TextFile) -> None:
    for signature, description in _FOREIGN.items():
        if file.start.startswith(signature):
            raise UsageError(f"{file.path} is {description}.")


def detect_format(file: TextFile, delimiter: str | None, wanted: Collection[str]) -> str:
    name = file.path.name.lower().removesuffix(".gz")
    named = _BY_SUFFIX.get(name[name.rfind(".") :])
    if named == "parquet" or file.start.startswith(b"PAR1\x15"):
        return "parquet"
    head = file.head()
    lines = [line.strip() for line in head if line.strip()]
    if 2 * sum(line.startswith('{"') and line.endswith("}") for line in lines) > len(lines):
        return "jsonl"
    if named in ("csv", "tsv"):
        return named
    if named in ("json", "jsonl") or _JSON_START.match("".join(head)):
        return _json_layout(lines, named)
    return "csv" if delimiter else _text_or_table(file, head, named, wanted)


def _json_layout(lines: list[str], named: str | None) -> str:
    first, *others = lines or [""]
    if first == "{":
        return "json"
    if first.startswith("[") or (named == "json" and others):
        return "jsonl" if others and _is_whole_value(first) else "json"
    return "jsonl"


def _is_whole_value(line: str) -> bool:
    try:
        return JSONDecoder().raw_decode(line)[1] == len(line)
    except (ValueError, RecursionError):
        return False


def _text_or_table(file: TextFile, head: list[str], named: str | None, wanted: Collection[str]) -> str:
    if any("\0" in line for line in head[:1]):
        raise UsageError(f"{file.path} does not look like text. If it is, name its --encoding.")
    header = find_header(head, None, ",", wanted)
    if header is None:
        return "text"
    if header.mentions(wanted) and (header.regular_width or header.cells == [head[0].rstrip("\n")]):
        return "csv"
    if header.regular_width and not _is_prose(header):
        if named:
            raise UsageError(
                f"{file.path} looks like a table of {header.regular_width} columns. Add "
                "--input-format csv if it is one, or --input-format text if each line is a prompt."
            )
        return "csv"
    return "text"


def _is_prose(header: Header) -> bool:
    """In prose a comma is followed by a space, or by the rest of a number."""
    return header.dialect.spaced or any(re.match(r" |\d{3}\b", cell) for cell in header.cells[1:])
