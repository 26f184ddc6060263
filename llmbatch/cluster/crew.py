"""What every worker on a job is given."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field

from llmbatch.engine.budgets import Budgets
from llmbatch.engine.levels import LEVELS
from llmbatch.errors import UsageError
from llmbatch.providers.pools import pool_for
from llmbatch.providers.servers import OPENAI_ACCOUNT_HEADERS
from llmbatch.settings import Choices, Part
from llmbatch.sharing import RedisCommons
from llmbatch.store.ledger import Spend


@dataclass(frozen=True)
class Crew:
    # These are about the job as a whole, so no worker acts on them.
    DRIVERS_OWN = (*LEVELS, "alert", "alert_on_finish", "metrics_file", "ray", "summary", "time_limit")

    job: str
    variables: Mapping[str, str] = field(repr=False)  # the keys that the job needs, and where they may go

    @classmethod
    def muster(cls, job: str, choices: Choices, spent_by_tenant: Mapping[str, Spend]) -> "Crew":
        """On the driver, before any worker starts."""
        settings = choices.settings
        if not settings.redis:
            raise UsageError("Workers on Ray share their quota and answers through Redis. Add --redis URL.")
        if settings.mode == "batch":
            raise UsageError("In batch mode the provider does the work, so Ray has none to do. Choose one.")
        with closing(RedisCommons(Choices(choices.flags, choices.defaults, Part(job, "")))) as commons:
            commons.open_caps(Budgets(settings, spent_by_tenant))
        keys = (place.server.key_variable for place in pool_for(settings).places)
        names = ("OPENAI_BASE_URL", *OPENAI_ACCOUNT_HEADERS.values(), *filter(None, keys))
        return cls(job, {name: os.environ[name] for name in names if name in os.environ})

    def join(self, choices: Choices, part: str, run: str = "") -> Choices:
        """On a worker: the settings for its part."""
        os.environ.update(self.variables)
        flags, defaults = (
            {name: value for name, value in layer.items() if name not in self.DRIVERS_OWN}
            for layer in (choices.flags, choices.defaults)
        )
        return Choices(flags, defaults, Part(self.job, part, run))
