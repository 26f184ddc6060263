import pytest

from llmbatch.simulator import Reply, Simulator

ROUTING_KEY = "R0UTING" + "k" * 25


class Receivers:
    """PagerDuty, Slack and a webhook on one loopback server."""

    def __init__(self):
        self.reply = lambda request: Reply(202, {})
        self.simulator = Simulator(script=lambda request: self.reply(request))
        self.secrets = (ROUTING_KEY, "T0P-SECRET")

    def got(self, name):
        return [request.body for request in self.simulator.requests if request.path.startswith(f"/v1/{name}")]

    def events(self):
        return [body["event"] for body in self.got("webhook")]


@pytest.fixture
def receivers(isolated, monkeypatch):
    monkeypatch.setattr("llmbatch.report.alerts.incidents.FLUSH_SECONDS", 60)  # for a busy machine
    receivers = Receivers()
    with receivers.simulator as simulator:
        monkeypatch.setenv("PAGERDUTY_ROUTING_KEY", ROUTING_KEY)
        monkeypatch.setenv("PAGERDUTY_EVENTS_URL", f"{simulator.url}/pagerduty")
        monkeypatch.setenv("SLACK_WEBHOOK_URL", f"{simulator.url}/slack/T0P-SECRET")
        monkeypatch.setenv("LLMBATCH_WEBHOOK_URL", f"{simulator.url}/webhook/T0P-SECRET")
        yield receivers


@pytest.fixture
def watchful(monkeypatch):
    """Makes a running job report often, so that a short one is seen on its way."""
    monkeypatch.setattr("llmbatch.engine.execution.REPORT_SECONDS", 0.002)
