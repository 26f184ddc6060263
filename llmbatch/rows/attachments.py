"""The images and PDFs that a row names, and the folders that they may come from."""

import base64
import hashlib
import mimetypes
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from llmbatch.errors import RowError, UsageError
from llmbatch.jsonio import loads

MAX_ATTACHMENT_BYTES = 32 << 20

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-"),
}
_UNSUPPORTED = "is not a PNG, JPEG, GIF, WebP or PDF file"
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Attachment:
    """A local file, or a URL that the provider fetches. `digest` stands for it in the cache key."""

    media_type: str
    name: str
    digest: str
    url: str | None = None
    path: Path | None = None

    def base64(self) -> str:
        if self.path is None:
            raise RowError(f"this API takes {self.name} only as a local file, not as a URL")
        try:
            content = _read(self.path)
        except OSError as error:
            raise RowError(f"cannot read the attachment {self.path}: {error.strerror}") from None
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise RowError(f"the attachment {self.path} changed while the job was running")
        return base64.b64encode(content).decode()


class Attachments:
    """Relative paths start at `base`. No file outside `base` and `allowed` is ever opened."""

    def __init__(self, base: Path, allowed: Sequence[Path]) -> None:
        for folder in allowed:
            if not folder.is_dir():
                raise UsageError(f"--attach-dir {folder} is not a folder.")
        self._base = base.resolve()
        self._folders = [self._base, *(folder.resolve() for folder in allowed)]

    def describe(self, cell: object) -> list[Attachment]:
        """A cell holds a path or a URL, a list of them (as JSON, in a table), or nothing."""
        if isinstance(cell, str) and cell.lstrip().startswith("["):
            with suppress(ValueError):
                cell = loads(cell)
        attachments = []
        for place in cell if isinstance(cell, list) else [cell]:
            if not isinstance(place, str | None):
                raise RowError(f"an attachment is a path or a URL, not {place!r:.80}")
            if place and place.strip():
                attachments.append(self._describe(place.strip()))
        return attachments

    def _describe(self, place: str) -> Attachment:
        scheme = found[1].lower() if (found := _SCHEME.match(place)) else None
        try:
            if scheme in ("http", "https"):
                return _describe_url(place)
            if scheme is None:
                return self._describe_path(place)
            if scheme == "file" and (parts := urlsplit(place)).netloc in ("", "localhost"):
                return self._describe_path(unquote(parts.path))
        except (OSError, ValueError, RuntimeError) as error:  # The last is a loop of symbolic links.
            cause = getattr(error, "strerror", None) or error
            raise RowError(f"cannot read the attachment {place!r:.200}: {cause}") from None
        raise RowError(f"the attachment {place!r:.200} is neither a path nor an http(s) URL")

    def _describe_path(self, place: str) -> Attachment:
        path = (self._base / place).resolve()
        if not any(map(path.is_relative_to, self._folders)):
            raise RowError(
                f"the attachment {path} is outside the input's folder; allow its own with --attach-dir"
            )
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise RowError(f"the attachment {path} is not a file")
        if status.st_size > MAX_ATTACHMENT_BYTES:
            raise RowError(
                f"the attachment {path} is larger than the limit of {MAX_ATTACHMENT_BYTES >> 20} MB"
            )
        return _describe_file(path, (status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=8192)
def _describe_file(path: Path, _version: tuple[int, int]) -> Attachment:
    content = _read(path)
    for media_type, signature in _SIGNATURES.items():
        if signature.match(content):
            return Attachment(media_type, path.name, hashlib.sha256(content).hexdigest(), path=path)
    raise RowError(f"the attachment {path} {_UNSUPPORTED}")


def _describe_url(url: str) -> Attachment:
    parts = urlsplit(url)
    if not parts.hostname:
        raise ValueError("it names no host")
    name = PurePosixPath(unquote(parts.path)).name or parts.hostname
    suffix = PurePosixPath(parts.path).suffix.lower()
    media_type = "image/webp" if suffix == ".webp" else mimetypes.types_map.get(suffix)
    if media_type not in (None, *_SIGNATURES):
        raise RowError(f"the attachment {name} {_UNSUPPORTED}")
    return Attachment(media_type or "image/*", name, digest=url, url=url)


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, MAX_ATTACHMENT_BYTES) + 1)
