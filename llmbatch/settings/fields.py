"""The settings. Flags, `LLMBATCH_*` variables, `llmbatch.toml` and the Python API all derive from here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from llmbatch.providers.presets import PRESETS
from llmbatch.settings import parsers as p

T = TypeVar("T")

MAIN = "Most jobs need only these"
ROWS = "Input and output"
REQUESTS = "Requests"
SERVER = "Server"
LIMITS = "Limits (ceilings: the real ones are learned)"
COST = "Cost and cache"
UNATTENDED = "Unattended runs"
SCALE = "Past one key and one machine"

HTTP_URL = p.url("http", "https")
PROVIDER = p.one_of(*PRESETS)
RECEIVER = p.one_of("pagerduty", "slack", "webhook", "none")


def receivers(value: Any) -> list[str]:
    return [RECEIVER(name) for name in p.names(",".join(p.several(p.text)(value)).lower())]


@dataclass(frozen=True)
class Declaration:
    parse: p.Parser
    panel: str | None  # None: no flag, because the value is a table
    metavar: str
    help: str
    short: str | None = None
    repeats: bool = False
    at_file: bool = False  # `@path` stands for that file's text
    stored: bool = True  # kept with the job, for `resume`


def setting(default: T, parse: p.Parser, panel: str | None, metavar: str, help: str, **traits: Any) -> T:
    declaration = Declaration(parse, panel, metavar, help, **traits)
    return field(default=default, metadata={"declaration": declaration})


def switch(panel: str, help: str, **traits: Any) -> bool:
    return setting(False, p.switch, panel, "", help, **traits)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Settings:
    output: str | Path | None = setting(None, p.path, MAIN, "FILE",
        "Where results go; - is stdout. Default: NAME.results.jsonl beside the input.", short="-o")
    model: str | None = setting(None, p.text, MAIN, "NAME",
        "The model. Default: gpt-4.1-mini, or text-embedding-3-small for embeddings.", short="-m")
    template: str | Path | None = setting(None, p.text, MAIN, "TEXT|@FILE",
        "Builds each prompt from the row's fields: 'Classify: {{ text }}'.", short="-t", at_file=True)
    system: str | Path | None = setting(None, p.text, MAIN, "TEXT|@FILE",
        "Instructions for every row.", short="-s", at_file=True)
    max_tokens: int | None = setting(None, p.count, MAIN, "N", "The most tokens in one answer.")
    max_cost: float | None = setting(None, p.amount, MAIN, "USD", "A hard cap on the job, across resumes.")
    limit: int | None = setting(None, p.count, MAIN, "N", "Take only the first N rows.")
    simulate: bool = switch(MAIN, "Use the built-in simulated provider: no key, no spend.")

    input_format: str | None = setting(None, p.text, ROWS, "FORMAT",
        "jsonl, json, csv, tsv, text or parquet. Default: by the file's name.")
    output_format: str | None = setting(None, p.text, ROWS, "FORMAT",
        "jsonl, csv, tsv, parquet or openai. Default: by the file's name.")
    encoding: str | None = setting(None, p.text, ROWS, "NAME", "The input's encoding, unless it is Unicode.")
    delimiter: str | None = setting(None, p.text, ROWS, "CHAR", "What separates the input's cells.")
    id_field: str | None = setting(None, p.text, ROWS, "FIELD", "The field that labels each result.")
    attach: Sequence[str] = setting((), p.several(p.text), ROWS, "FIELD",
        "A field with the path or URL of an image or PDF to send.", repeats=True)
    attach_dir: Sequence[str | Path] = setting((), p.several(p.path), ROWS, "DIR",
        "A folder, besides the input's, that attachments may come from.", repeats=True)
    keep: Sequence[str] | None = setting(None, p.names, ROWS, "FIELDS",
        "The input fields to copy into results. Default: all.")
    raw: bool = switch(ROWS, "Add the provider's whole reply to each result.")
    skip_invalid: bool = switch(ROWS, "Turn bad rows into error results instead of refusing to start.")
    force: bool = switch(ROWS, "Replace a file that holds no results, or buy answered rows again.",
        stored=False)

    temperature: float | None = setting(None, p.amount, REQUESTS, "T", "The sampling temperature.")
    param: Mapping[str, Any] | None = setting(None, p.parameters, REQUESTS, "NAME=VALUE",
        "Any other request parameter; the value is JSON or text.", repeats=True)
    schema: Mapping[str, Any] | type | Path | None = setting(None, p.schema, REQUESTS, "FILE",
        "A JSON Schema that every answer must fit.")
    choices: Sequence[str] | None = setting(None, p.names, REQUESTS, "A,B,C", "The only answers allowed.")
    samples: int | None = setting(None, p.count, REQUESTS, "N", "Ask each row N times.")
    pack: int | None = setting(None, p.count, REQUESTS, "N",
        "Send up to N rows in one request. It can change answers: measure with `tune`.")
    pack_window: float = setting(0.2, p.duration, REQUESTS, "TIME",
        "How long a pack waits to fill when rows arrive slowly.")

    provider: str | None = setting(None, PROVIDER, SERVER, "NAME", f"{', '.join(PRESETS)}.")
    base_url: str | None = setting(None, HTTP_URL, SERVER, "URL", "Any compatible server.")
    api_key_env: str | None = setting(None, p.variable_name, SERVER, "NAME",
        "The environment variable that holds the key.")
    endpoint: str | None = setting(None, p.one_of("chat", "embeddings", "responses", "messages"), SERVER,
        "API", "chat, embeddings, responses or messages.")
    timeout: float | None = setting(None, p.duration, SERVER, "TIME",
        "The longest one attempt may take. Default: 10m, or 15m for flex.")
    max_attempts: int = setting(10, p.count, SERVER, "N", "Tries for each row.")
    max_outage: float = setting(600, p.duration, SERVER, "TIME", "Stop when the server is down this long.")

    rpm: float | None = setting(None, p.positive, LIMITS, "N", "Requests a minute.")
    tpm: float | None = setting(None, p.positive, LIMITS, "N", "Tokens a minute.")
    concurrency: int | None = setting(None, p.count, LIMITS, "N", "Requests in flight.")
    quota_share: float = setting(1, p.positive_share, LIMITS, "SHARE",
        "Use only this much of the provider's limits, such as 70%.")
    tenant_rpm: float | None = setting(None, p.positive, LIMITS, "N", "Requests a minute for each tenant.")
    tenants: Mapping[str, Mapping[str, float]] | None = setting(None,
        p.by_name(p.table(rpm=p.positive, tpm=p.positive, max_cost=p.amount)), None, "TABLE",
        "`rpm`, `tpm` and `max_cost` for each named tenant.")
    tenant_field: str | None = setting(None, p.text, LIMITS, "FIELD", "The field that names a row's tenant.")
    priority_field: str | None = setting(None, p.text, LIMITS, "FIELD", "The field with a row's priority.")

    mode: str = setting("online", p.one_of("online", "flex", "batch"), COST, "MODE",
        "online, or flex or batch for half the price and a slower answer.")
    deadline: float | None = setting(None, p.duration, COST, "TIME",
        "In batch mode, finish online whatever the batches would not finish within this time.")
    no_wait: bool = switch(COST, "In batch mode, submit and leave; `resume` collects.", stored=False)
    price: Sequence[float] | None = setting(None, p.price, COST, "IN,OUT",
        "Dollars a million tokens, for a model with no listed price. A third figure prices cached input.")
    dedupe: bool = switch(COST, "Let identical rows share one answer, whatever the temperature.")
    no_cache: bool = switch(COST, "Reuse no answer from earlier jobs.")
    cache_ttl: float | None = setting(None, p.duration, COST, "TIME", "Reuse only answers younger than this.")
    cache_only: bool = switch(COST, "Send nothing, and fail if an answer is not stored.", stored=False)
    prompt_version: str | None = setting(None, p.text, COST, "LABEL", "Change it to get new answers.")
    state_dir: str | Path = setting(".llmbatch", p.path, COST, "DIR",
        "Where answers, jobs and the ledger are kept.", stored=False)

    keep_going: bool = switch(UNATTENDED, "Go on even when nearly every row fails.")
    time_limit: float | None = setting(None, p.duration, UNATTENDED, "TIME",
        "Stop, resumable, within this time.")
    max_p99: float | None = setting(None, p.duration, UNATTENDED, "TIME",
        "Exit 4 if more than 1% of requests take longer.")
    max_error_rate: float | None = setting(None, p.share, UNATTENDED, "SHARE",
        "Exit 0 if at most this share of rows is not ok, such as 1%, and 4 if more are.")
    max_cost_per_1k: float | None = setting(None, p.amount, UNATTENDED, "USD",
        "Exit 4 if 1,000 rows cost more.")
    max_daily_cost: float | None = setting(None, p.amount, UNATTENDED, "USD",
        "Exit 4 if a day's spend (UTC) is higher. It stops nothing.")
    alert: Sequence[str] = setting((), receivers, UNATTENDED, "A,B",
        "Tell pagerduty, slack or webhook of a missed level or an early stop; or none.", repeats=True)
    alert_on_finish: bool = switch(UNATTENDED, "Also alert when the job finishes.")
    summary: str | Path | None = setting(None, p.path, UNATTENDED, "FILE",
        "Write the job's figures there as JSON when it ends.")
    metrics_file: str | Path | None = setting(None, p.path, UNATTENDED, "FILE",
        "Keep Prometheus metrics there while the job runs.")
    quiet: bool = switch(UNATTENDED, "Print only what went wrong.", short="-q", stored=False)

    pool: str | None = setting(None, p.text, SCALE, "NAME", "Spread the job over a pool from llmbatch.toml.")
    pools: Mapping[str, Sequence[Mapping[str, Any]]] | None = setting(None,
        p.by_name(p.several(p.table(provider=PROVIDER, base_url=HTTP_URL, api_key_env=p.variable_name,
            model=p.text, fallback=p.switch, rpm=p.positive, tpm=p.positive))), None, "TABLE",
        "The members of each named pool.", stored=False)
    redis: str | None = setting(None, p.url("redis", "rediss"), SCALE, "URL",
        "Share stated limits and answers with other runners.")
    ray: str | None = setting(None, p.text, SCALE, "ADDRESS",
        "Run the files that INPUT matches on a Ray cluster, into the folder -o. Needs --redis.")
# fmt: on


DECLARATIONS: dict[str, Declaration] = {item.name: item.metadata["declaration"] for item in fields(Settings)}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def explained(name: str) -> str:
    declared, default = DECLARATIONS[name], getattr(Settings, name)
    unit = "s" if declared.parse is p.duration else ""
    return declared.help + (f" Default: {default}{unit}." if default else "")
