"""The checking pass: every record is shaped, keyed and put on the worklist before money is spent."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from llmbatch import jsonio
from llmbatch.engine.work import LaneName
from llmbatch.errors import RowError, UsageError
from llmbatch.jsonio import Json
from llmbatch.phrases import counted
from llmbatch.providers.wires import EMBEDDINGS, Conversation, Status
from llmbatch.rows.keys import Keys
from llmbatch.rows.output import STANDARD_STREAM
from llmbatch.rows.records import Fault, Record, field_names, find_field, folded
from llmbatch.rows.results import error_json
from llmbatch.rows.shapes import NoPromptError, Request, Shaper
from llmbatch.settings import Settings
from llmbatch.store.worklist import NewRow, Outcome, Worklist

CHUNK_ROWS, CHUNK_BYTES = 2000, 2 << 20
FAULTS_LISTED = 20
FAULTS_BEFORE_GIVING_UP = 1000
MOST_LANES, MOST_MODELS, MOST_COLUMNS = 100_000, 1000, 10_000
INVALID_ROW = "invalid_row"
JINJA_WORDS = ("none", "true", "false", "not", "self")


@dataclass
class Survey:
    """What the checking pass has learned of the input as a whole."""

    records: int = 0
    rows: int = 0
    request_bytes: int = 0
    faults: list[Fault] = field(default_factory=list)
    fault_count: int = 0
    promptless: Json | None = None  # the first record, if it holds nothing to ask
    lanes: list[LaneName] = field(default_factory=lambda: [LaneName("", "")])  # the first is for bad rows
    models: dict[str, None] = field(default_factory=dict)
    endpoints: set[str] = field(default_factory=set)
    caps: set[int] = field(default_factory=set)
    first_uncapped: int | None = None
    columns: dict[str, None] = field(default_factory=dict)
    kept: set[str] = field(default_factory=set)


class Intake:
    def __init__(self, settings: Settings, shaper: Shaper, keys: Keys, worklist: Worklist) -> None:
        self.survey = Survey()
        self._settings = settings
        self._shaper = shaper
        self._keys = keys
        self._worklist = worklist
        self._lane_numbers: dict[tuple[str, str], int] = {}
        self._copies = range(1, (settings.samples or 1) + 1)

    def take(self, records: Iterator[Record | Fault]) -> bool:
        """Takes in a chunk of records. Returns whether there may be more."""
        survey, shaper, settings = self.survey, self._shaper, self._settings
        rows: list[NewRow] = []
        rejected: list[Outcome] = []
        size = 0
        for record in records:
            survey.records += 1
            label, shown, stored = survey.records, b"null", b""
            try:
                if isinstance(record, Fault):
                    raise RowError(record.message)
                _, fields, stored = record
                shown = self._shown(fields)
                label = shaper.label(fields, label)
                request = shaper.request(fields)
                tenant, priority = shaper.turn(fields)
            except RowError as error:
                self._note_fault(record, error)
                key, lane, priority, cap, shares = None, 0, 0.0, 0, False
                result = error_json(INVALID_ROW, f"Line {record.line}: {error}", None)
                for copy in self._copies:
                    rejected.append(
                        (survey.rows + copy, Status.ERROR, INVALID_ROW, True, 0.0, 0, result, None, None)
                    )
            else:
                (key, request_bytes), cap = self._keys.of(request), request.cap
                survey.request_bytes += request_bytes
                lane = self._lane_numbers.get((tenant, request.model)) or self._new_lane(
                    tenant, request.model
                )
                shares = settings.dedupe or request.wire is EMBEDDINGS or request.body.get("temperature") == 0
                if cap not in survey.caps or request.wire.name not in survey.endpoints or not cap:
                    self._note_request(request, record.line)
            name = jsonio.dumps(label)
            for copy in self._copies:
                survey.rows += 1
                rows.append(
                    (survey.rows, record.line, lane, -priority, key, cap, copy, shares, name, shown, stored)
                )
            size += len(stored)
            if len(rows) >= CHUNK_ROWS or size >= CHUNK_BYTES:
                break
        self._worklist.add(rows)
        self._worklist.finish(rejected)
        return len(rows) >= CHUNK_ROWS or size >= CHUNK_BYTES

    @property
    def is_hopeless(self) -> bool:
        return self.survey.fault_count >= FAULTS_BEFORE_GIVING_UP and not self._settings.skip_invalid

    @property
    def doubts(self) -> list[str]:
        """What looks like a mistake, yet is no reason to refuse the input."""
        if not (hollow := self._shaper.hollow_rows):
            return []
        return [
            f"In {counted(hollow, 'row')}, every field that the template uses is empty. Such rows are sent too."
        ]

    def verdict(self, source: str) -> None:
        """Raises UsageError if the input, now read, is not fit to run."""
        survey = self.survey
        if survey.promptless is not None and survey.fault_count == survey.records:
            raise UsageError(_template_advice(source, survey.promptless))
        if survey.faults and not self._settings.skip_invalid:
            listed = [f"  line {fault.line}: {fault.message}" for fault in survey.faults]
            if more := survey.fault_count - len(listed):
                listed.append(f"  and {'at least ' if self.is_hopeless else ''}{more:,} more")
            advice = (
                "Nothing was sent. Correct the input, or add --skip-invalid to give bad rows error results."
            )
            heading = f"{_named(source)} has {'a bad row' if survey.fault_count == 1 else 'bad rows'}:"
            raise UsageError("\n".join([heading, *listed, advice]))
        if survey.records and (
            absent := [name for name in self._settings.keep or () if name not in survey.kept]
        ):
            raise UsageError(f"--keep: no row has the field {absent[0]!r}.")

    def _shown(self, fields: Json) -> bytes:
        """The input as results show it. Empty stands for the whole record."""
        survey, keep = self.survey, self._settings.keep
        if keep is not None:
            keys = {name: key for name in keep if (key := find_field(fields, name)) is not None}
            survey.kept.update(keys)
            fields = {key: fields[key] for key in keys.values()}
        if not fields.keys() <= survey.columns.keys() and len(survey.columns) < MOST_COLUMNS:
            survey.columns |= dict.fromkeys(fields)
        return b"" if keep is None else jsonio.dumps(fields)

    def _new_lane(self, tenant: str, model: str) -> int:
        survey = self.survey
        survey.models[model] = None
        if len(survey.lanes) > MOST_LANES or len(survey.models) > MOST_MODELS:
            raise UsageError(
                f"A job takes at most {MOST_MODELS:,} models and {MOST_LANES:,} tenants. Split the input."
            )
        self._lane_numbers[tenant, model] = len(survey.lanes)
        survey.lanes.append(LaneName(tenant, model))
        return len(survey.lanes) - 1

    def _note_request(self, request: Request, line: int) -> None:
        survey = self.survey
        survey.endpoints.add(request.wire.name)
        if len(survey.caps) < MOST_COLUMNS:
            survey.caps.add(request.cap)
        if not (request.cap or survey.first_uncapped) and isinstance(request.wire, Conversation):
            survey.first_uncapped = line

    def _note_fault(self, record: Record | Fault, error: RowError) -> None:
        survey = self.survey
        survey.fault_count += 1
        if len(survey.faults) < FAULTS_LISTED:
            survey.faults.append(Fault(record.line, str(error)))
        if survey.records == 1 and isinstance(error, NoPromptError) and isinstance(record, Record):
            survey.promptless = record.fields


def _named(source: str) -> str:
    return "The input" if source == STANDARD_STREAM else source


def _template_advice(source: str, fields: Json) -> str:
    if not fields:
        return f"{_named(source)} has no `prompt`, and no other field to make one from."
    texts = {name: value for name, value in fields.items() if isinstance(value, str)} or fields
    usual = [
        name for name in texts if folded(name) in ("text", "question", "input", "content", "instruction")
    ]
    best = usual[0] if usual else max(texts, key=lambda name: len(str(texts[name])))
    is_variable = folded(best).isidentifier() and folded(best) not in JINJA_WORDS
    blank = folded(best) if is_variable else f"row[{jsonio.dumps(best).decode()}]"
    return (
        f"{_named(source)} has no `prompt`. Its fields are {field_names(fields)}. Say how to make a prompt of them:\n"
        f"  llmbatch run {shlex.quote(source)} --template {shlex.quote('{{ ' + blank + ' }}')}"
    )
