"""Which proxy the environment names for a URL, by the rules of the openai SDK.

The HTTP library has rules of its own, under which `NO_PROXY=*` does not cover an address, for one.
"""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies

from llmbatch.errors import UsageError

SCHEMES = ("http", "https", "socks5", "socks5h")


def proxy_for(url: str) -> str | None:
    target, proxies = urlsplit(url), getproxies()
    kind = target.scheme if target.scheme in proxies else "all"
    exemptions = (entry.strip().lower() for entry in proxies.get("no", "").split(","))
    if kind not in proxies or any(_covers(entry, target) for entry in exemptions):
        return None
    proxy = proxies[kind] if "://" in proxies[kind] else f"http://{proxies[kind]}"
    with suppress(ValueError):
        if (parts := urlsplit(proxy)).scheme in SCHEMES and parts.hostname and parts.port != 0:
            return proxy
    raise UsageError(f"{kind.upper()}_PROXY must be a URL such as http://HOST:PORT.")


def _covers(entry: str, target: SplitResult) -> bool:
    host = target.hostname or ""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    with suppress(ValueError):
        pattern = urlsplit(entry if "://" in entry else f"//{entry}")
        name = (pattern.hostname or "").replace("*.", ".", 1)
        is_below = "://" not in entry and host.endswith(f".{name}")
        return (
            pattern.scheme in ("", "all", target.scheme)
            and pattern.port in (None, target.port)
            and bool(name)
            and (name in ("*", host) or is_below or (name.startswith(".") and host.endswith(name)))
        )
    return False
