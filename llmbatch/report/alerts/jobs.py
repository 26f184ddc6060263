"""Which of a job's events are incidents, and what is said of them."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from llmbatch.engine.events import Briefing, Listener, Summary, Verdict
from llmbatch.jsonio import Json
from llmbatch.report.alerts.incidents import Incidents
from llmbatch.report.alerts.receivers import Alert, Event
from llmbatch.report.closing import headline
from llmbatch.report.metrics.tally import plain_code
from llmbatch.report.words import dollars
from llmbatch.settings import Settings

CAUSES_NAMED = 5
LEFT_AS_ASKED = ("submitted", "cancelled")  # by --no-wait, and by `cancel`


class JobAlerts(Listener):
    def __init__(self, settings: Settings, warn: Callable[[str], None]) -> None:
        self._settings = settings
        self._warn = warn
        self._incidents = Incidents(settings)
        self._job = ""
        self._about: Json = {}
        self._running = False
        self._missed: set[str] = set()

    def started(self, briefing: Briefing) -> None:
        self._job = f"{'Simulated job' if briefing.simulated else 'Job'} {briefing.job}"
        name = Path(briefing.input).name
        self._about = {"job": briefing.job, "input": name, "simulated": bool(briefing.simulated)}
        self._running = True
        # By its files and not its number, so that tomorrow's run of the same command ends today's incident.
        self._incidents.concern(f"{briefing.input}\n{briefing.output}\n{briefing.simulated:d}")

    def judged(self, verdict: Verdict) -> None:
        message = f"{self._job} {'misses' if verdict.missed else 'meets'} a level. {verdict.message}"
        details = {"level": verdict.level}
        if verdict.missed:
            self._missed.add(verdict.level)
            self._incidents.open(verdict.level, self._alert("level_missed", message, details))
        else:
            self._missed.discard(verdict.level)
            self._incidents.resolve(verdict.level, self._alert("resolved", message, details))

    def finished(self, summary: Summary) -> None:
        causes: Counter[str] = Counter()
        for cause in summary.causes:
            causes[plain_code(cause.code)] += cause.rows
        commonest = ", ".join(f"{rows:,} {code}" for code, rows in causes.most_common(CAUSES_NAMED))
        account = f"{headline(summary)} Cost: {dollars(summary.spend.cost_usd)}."
        account += f" Causes: {commonest}." if causes else ""
        details = {
            "exit_code": summary.exit_code,
            "rows": summary.rows,
            "statuses": summary.statuses,
            "causes": dict(causes),
            "cost_usd": summary.spend.cost_usd,
        }
        if not summary.stop:
            for name in self._incidents.others_than(self._missed):
                self._incidents.resolve(name, self._alert("resolved", account, details))
            if self._settings.alert_on_finish:
                self._incidents.tell(f"finished-{summary.job}", self._alert("finished", account, details))
        elif summary.stop.cause not in LEFT_AS_ASKED:
            self._stopped(plain_code(summary.stop.cause), account, details)
        self._running = False

    def closed(self) -> None:
        if self._running:
            self._stopped("error", f"{self._job} ended on an error: see its log.", {})
        for trouble in self._incidents.close():
            self._warn(trouble)

    def _stopped(self, cause: str, account: str, details: Json) -> None:
        alert = self._alert("stopped", f"Stopped early ({cause}). {account}", details | {"cause": cause})
        self._incidents.open(f"stopped-{cause}", alert)

    def _alert(self, event: Event, message: str, details: Json) -> Alert:
        return Alert(event, f"{self._about['input']}: {message}", self._about | details)
