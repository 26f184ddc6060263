"""The Files API. Contents live in a temporary folder."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from llmbatch.jsonio import Json
from llmbatch.simulator.behaviour import Behaviour
from llmbatch.simulator.exchange import Rejection, Request, page, require

BLOCK_BYTES = 64 * 1024


@dataclass
class StoredFile:
    id: str
    path: Path
    filename: str
    purpose: str
    created_at: int

    def describe(self) -> Json:
        return {
            "id": self.id,
            "object": "file",
            "bytes": self.path.stat().st_size,
            "created_at": self.created_at,
            "filename": self.filename,
            "purpose": self.purpose,
            "status": "processed",
        }


class Files:
    def __init__(self, behaviour: Behaviour, clock: Callable[[], float]) -> None:
        self.by_id: dict[str, StoredFile] = {}
        self._behaviour = behaviour
        self._clock = clock
        self._serials = itertools.count(1)
        self._folder: TemporaryDirectory[str] | None = None

    def new_path(self) -> Path:
        self._folder = self._folder or TemporaryDirectory(prefix="llmbatch-simulator-")
        return Path(self._folder.name, f"file-{next(self._serials)}")

    def publish(self, path: Path, filename: str, purpose: str) -> StoredFile:
        file = self.by_id[path.name] = StoredFile(path.name, path, filename, purpose, int(self._clock()))
        return file

    def upload(self, request: Request) -> StoredFile:
        path = self.new_path()
        try:
            fields = _read_form(request, path)
            filename, purpose = fields["file"], fields["purpose"]
            if purpose == "batch":
                require(filename.endswith(".jsonl"), "Invalid file format for Batch API. Must be .jsonl")
                if path.stat().st_size > (most := self._behaviour.batch_max_bytes):
                    raise Rejection(413, "file_too_large", f"A batch's file may hold at most {most} bytes.")
        except Exception:
            path.unlink(missing_ok=True)
            raise
        return self.publish(path, filename, purpose)

    def find(self, file_id: str) -> StoredFile:
        if file_id not in self.by_id:
            raise Rejection(404, None, f"No such File object: {file_id}")
        return self.by_id[file_id]

    def listing(self, request: Request) -> Json:
        purpose = request.parameter("purpose")
        files = [file.describe() for file in self.by_id.values() if purpose in ("", file.purpose)]
        if request.parameter("order") != "asc":
            files.reverse()
        return page(request, files, request.limit(10_000, most=10_000))

    def delete(self, file_id: str) -> Json:
        self.find(file_id).path.unlink()
        del self.by_id[file_id]
        return {"id": file_id, "object": "file", "deleted": True}

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()


def _read_form(request: Request, path: Path) -> dict[str, str]:
    """The fields of a multipart form. A file's field gives its name; its content goes to `path`."""
    form = request.form
    boundary = re.search(r'boundary="?([^";]+)', request.headers.get("content-type", ""))
    if not form or not boundary:
        raise Rejection(400, None, "A file must be sent as multipart/form-data.")
    delimiter = b"--" + boundary[1].encode()
    form.seek(0)
    for _ in _part(form, delimiter):  # The preamble.
        pass
    fields = {}
    while head := _part_head(form):
        names = dict(re.findall(r'\b(name|filename)="([^"]*)"', head))
        if "filename" in names:
            with path.open("wb") as file:
                file.writelines(_part(form, delimiter))
                file.truncate(max(0, file.tell() - len(b"\r\n")))
        fields[names["name"]] = names.get("filename") or b"".join(_part(form, delimiter))[:-2].decode()
    return fields


def _part_head(form: IO[bytes]) -> str:
    head = b""
    while line := form.readline().strip():
        head += line
    return head.decode()


def _part(form: IO[bytes], delimiter: bytes) -> Iterator[bytes]:
    """A part's content and the line break that closes it."""
    while (line := form.readline(BLOCK_BYTES)) and not line.startswith(delimiter):
        yield line
