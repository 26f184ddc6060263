"""Which server a job talks to, and which key, if any, that server may see."""

import base64
import os
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from llmbatch.errors import UsageError
from llmbatch.providers.presets import COMPATIBLE, PRESETS, Preset
from llmbatch.secrets import Redactor, credentials_in, without_credentials
from llmbatch.settings.sources import openai_base_url

OPENAI = PRESETS["openai"]
OPENAI_ACCOUNT_HEADERS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


@dataclass(frozen=True, eq=False)
class Server:
    name: str  # safe to show and to store
    url: str = field(repr=False)
    preset: Preset = COMPATIBLE
    key_variable: str | None = None
    needs_key: bool = False
    direct: bool = False  # never reached through a proxy

    @property
    def key(self) -> str:
        return os.environ.get(self.key_variable or "", "").strip()

    def require_key(self) -> None:
        if self.needs_key and not self.key:
            raise UsageError(
                f"{self.name} needs a key: set {self.key_variable}. To try llmbatch without one, add --simulate."
            )
        if not (self.key.isascii() and self.key.isprintable()):
            raise UsageError(f"{self.key_variable} holds characters that no key has. Copy the key again.")

    def address(self, path: str) -> str:
        parts = urlsplit(self.url)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2], path=parts.path + path).geturl()

    def headers(self) -> dict[str, str]:
        headers = {}
        if key := self.key:
            headers["authorization"] = f"Bearer {key}"
        if login := self._login():
            headers["authorization"] = f"Basic {login}"
        if self.key_variable == OPENAI.key_variable:
            headers |= {
                h: os.environ[name] for h, name in OPENAI_ACCOUNT_HEADERS.items() if os.environ.get(name)
            }
        return headers

    def redactor(self) -> Redactor:
        return Redactor([self.key, self._login(), *credentials_in(self.url)])

    def _login(self) -> str:
        parts = urlsplit(self.url)
        if parts.username is None:
            return ""
        return base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()


def locate(provider: str | None, base_url: str | None, api_key_env: str | None) -> Server:
    named = PRESETS[provider] if provider else None
    url = base_url or (named or OPENAI).url
    if url is None:
        raise UsageError(
            f"--provider {provider} needs --base-url, such as https://NAME.openai.azure.com/openai/v1."
        )
    name = without_credentials(url)
    owner = next((preset for preset in PRESETS.values() if _serves(preset, url)), None)
    if owner and owner.self_hosted and owner.key_variable and not named:
        owner = None  # anything may listen on a common local port
    preset = named or owner or COMPATIBLE
    if api_key_env:
        return Server(name, url, preset, api_key_env, needs_key=True)
    if named and owner and owner is not named and not owner.self_hosted:
        raise UsageError(
            f"{name} is not {provider}'s server, so it gets no {provider} key. Check --provider."
        )
    if named in (None, OPENAI) and name == without_credentials(openai_base_url() or ""):
        return Server(name, url, preset, OPENAI.key_variable, needs_key=bool(owner and owner.needs_key))
    if preset is OPENAI and owner is not OPENAI:
        return Server(name, url, preset)
    return Server(name, url, preset, preset.key_variable, preset.needs_key)


def _serves(preset: Preset, url: str) -> bool:
    ours, theirs = urlsplit(preset.url or ""), urlsplit(url)
    if preset.host_suffix:
        return theirs.scheme == "https" and (theirs.hostname or "").endswith(preset.host_suffix)
    host = "localhost" if theirs.hostname in ("127.0.0.1", "::1") else theirs.hostname
    return (ours.scheme, ours.hostname, ours.port) == (theirs.scheme, host, theirs.port)
