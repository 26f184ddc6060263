"""Keeps keys and passwords out of everything that is stored or shown."""

import re
from collections.abc import Iterable
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

MASK = "[redacted]"
SECRET_PARAMETER = re.compile("key|token|secret|password|sig|^code$", re.IGNORECASE)
# A shorter key is a placeholder such as "ollama", and may be an honest word in an answer.
UNMISTAKABLE_LENGTH = 16


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    query = [pair for pair in parse_qsl(parts.query) if not SECRET_PARAMETER.search(pair[0])]
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query=urlencode(query)).geturl()


def credentials_in(url: str) -> list[str]:
    parts = urlsplit(url)
    password = parts.password or parts.username or ""
    pairs = (pair.partition("=") for pair in parts.query.split("&"))
    as_written = [password, *(value for name, _, value in pairs if SECRET_PARAMETER.search(name))]
    return [*as_written, *map(unquote, as_written)]


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted({secret for secret in secrets if len(secret) > 3}, key=len, reverse=True)
        self._unmistakable = [s.encode() for s in self._secrets if len(s) >= UNMISTAKABLE_LENGTH]

    def message(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text

    def reply(self, content: bytes) -> bytes:
        for secret in self._unmistakable:
            content = content.replace(secret, MASK.encode())
        return content
