"""Each service's address and message. Keys and addresses are secrets, and come from the environment alone."""

import html
import os
from dataclasses import dataclass, field
from typing import Literal, Protocol

from llmbatch.errors import UsageError
from llmbatch.jsonio import Json
from llmbatch.report.markdown import one_line
from llmbatch.settings.fields import HTTP_URL

PAGERDUTY_EVENTS = "https://events.pagerduty.com/v2/enqueue"
LONGEST_TEXT = 1000

Event = Literal["level_missed", "stopped", "resolved", "finished"]
SEVERITY = {"level_missed": "error", "stopped": "error", "finished": "info"}


@dataclass(frozen=True)
class Alert:
    """It holds counts, causes and llmbatch's own words, never a server's: those may quote a prompt."""

    event: Event
    message: str
    details: Json = field(default_factory=dict)

    @property
    def text(self) -> str:
        return one_line(f"llmbatch: {'Resolved. ' * (self.event == 'resolved')}{self.message}")[:LONGEST_TEXT]


class Receiver(Protocol):
    url: str

    def bodies(self, incident: str, alert: Alert) -> list[Json]: ...


class PagerDuty:
    def __init__(self) -> None:
        self._key = _secret("PAGERDUTY_ROUTING_KEY")
        self.url = _address("PAGERDUTY_EVENTS_URL", PAGERDUTY_EVENTS)

    def bodies(self, incident: str, alert: Alert) -> list[Json]:
        resolve = {"routing_key": self._key, "dedup_key": incident, "event_action": "resolve"}
        if alert.event == "resolved":
            return [resolve]
        payload = {
            "summary": alert.text,
            "source": "llmbatch",
            "severity": SEVERITY[alert.event],
            "class": alert.event,
            "custom_details": alert.details,
        }
        trigger = resolve | {"event_action": "trigger", "payload": payload}
        return [trigger, resolve] if alert.event == "finished" else [trigger]  # news leaves nothing open


class Slack:
    def __init__(self) -> None:
        self.url = _address("SLACK_WEBHOOK_URL")

    def bodies(self, incident: str, alert: Alert) -> list[Json]:
        return [{"text": html.escape(alert.text, quote=False), "mrkdwn": False, "unfurl_links": False}]


class Webhook:
    def __init__(self) -> None:
        self.url = _address("LLMBATCH_WEBHOOK_URL")

    def bodies(self, incident: str, alert: Alert) -> list[Json]:
        return [{"event": alert.event, "incident": incident, "text": alert.text, "details": alert.details}]


RECEIVERS: dict[str, type[Receiver]] = {"pagerduty": PagerDuty, "slack": Slack, "webhook": Webhook}


def _secret(variable: str, default: str = "") -> str:
    if value := os.environ.get(variable, "").strip() or default:
        return value
    raise UsageError(f"--alert needs {variable} in the environment. To do without, add --alert none.")


def _address(variable: str, default: str = "") -> str:
    url = _secret(variable, default)
    try:
        HTTP_URL(url)
    except ValueError:  # its own message may quote the address
        raise UsageError(f"{variable}: expected a URL that starts with https:// or http://.") from None
    return url
