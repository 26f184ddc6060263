"""One alert for each incident, and one more when it is over, however many processes that takes."""

import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

from llmbatch.report.alerts.courier import Courier
from llmbatch.report.alerts.receivers import RECEIVERS, Alert
from llmbatch.settings import Settings

FLUSH_SECONDS = 3.0


class Channel:
    """One receiver. An empty file in the state folder stands for each incident that it may have open."""

    def __init__(self, kind: str, folder: Path) -> None:
        self.kind = kind
        self._receiver = RECEIVERS[kind]()
        self._folder = folder / kind
        self._open: dict[str, bool] = {}  # whether it has been told, or is being told
        self.courier = Courier(self._receiver.url)

    def recall(self, prefix: str) -> None:
        with suppress(OSError):
            for path in sorted(self._folder.glob(f"{prefix}*")):
                self._open[path.stem] = path.suffix == ".told" or self._open.get(path.stem, False)

    def open(self, incident: str, alert: Alert) -> None:
        if not self._open.get(incident):
            self._open[incident] = True
            # A receiver may take an alert and never say so. That one is sent again, and is resolved too.
            self._mark(incident, ".tried")
            self.courier.send(self._receiver.bodies(incident, alert), partial(self._mark, incident, ".told"))

    def resolve(self, incident: str, alert: Alert) -> None:
        if self._open.pop(incident, None) is not None:
            self.courier.send(self._receiver.bodies(incident, alert), partial(self._forget, incident))

    def tell(self, name: str, alert: Alert) -> None:
        self.courier.send(self._receiver.bodies(name, alert), lambda: None)

    @property
    def incidents(self) -> list[str]:
        return list(self._open)

    def _mark(self, incident: str, suffix: str) -> None:
        with suppress(OSError):  # a full disk may be the very thing to report
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / f"{incident}{suffix}").touch()

    def _forget(self, incident: str) -> None:
        with suppress(OSError):
            for path in self._folder.glob(f"{incident}.*"):
                path.unlink()


class Incidents:
    def __init__(self, settings: Settings) -> None:
        """Raises UsageError if a receiver's secret is missing."""
        folder = Path(settings.state_dir) / "incidents"
        self._channels = [Channel(kind, folder) for kind in settings.alert if kind in RECEIVERS]
        self._prefix = ""

    def concern(self, subject: str) -> None:
        """Takes up the incidents of this job or organisation, earlier ones included."""
        self._prefix = f"llmbatch-{sha256(subject.encode(errors='replace')).hexdigest()[:16]}-"
        for channel in self._channels:
            channel.recall(self._prefix)

    def open(self, name: str, alert: Alert) -> None:
        for channel in self._channels:
            channel.open(self._prefix + name, alert)

    def resolve(self, name: str, alert: Alert) -> None:
        for channel in self._channels:
            channel.resolve(self._prefix + name, alert)

    def tell(self, name: str, alert: Alert) -> None:
        for channel in self._channels:
            channel.tell(self._prefix + name, alert)

    def others_than(self, names: Collection[str]) -> list[str]:
        """The names of the other open incidents."""
        every = {incident for channel in self._channels for incident in channel.incidents}
        return sorted({incident.removeprefix(self._prefix) for incident in every}.difference(names))

    def close(self) -> list[str]:
        """Waits a moment for what is on its way. Returns a line for each receiver that missed something."""
        deadline = time.monotonic() + FLUSH_SECONDS
        return [
            f"An alert did not reach {channel.kind}: {trouble}."
            for channel in self._channels
            if (trouble := channel.courier.flush(deadline))
        ]
