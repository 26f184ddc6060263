"""Checks a batch's input file as the provider does before it starts work."""

from dataclasses import dataclass, field
from pathlib import Path

from llmbatch.jsonio import Json, loads
from llmbatch.simulator.behaviour import Behaviour
from llmbatch.simulator.dialects import Dialect
from llmbatch.simulator.exchange import MALFORMED, Rejection, require


@dataclass
class BatchInput:
    model: str | None = None
    tokens: int = 0
    offsets: list[int] = field(default_factory=list)  # Where each request starts in the file.
    errors: list[Json] = field(default_factory=list)

    def fault(self, code: str | None, message: str, line: int | None = None) -> None:
        if len(self.errors) < 100:
            self.errors.append({"code": code, "message": message, "line": line, "param": None})


def inspect(path: Path, endpoint: str, dialect: Dialect, behaviour: Behaviour) -> BatchInput:
    found = BatchInput()
    ids: set[str] = set()
    texts = offset = 0
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            found.offsets.append(offset)
            offset += len(line)
            try:
                body = _body(line, endpoint, ids)
                found.model = found.model or body["model"]
                require(body["model"] == found.model, "A batch may use one model only.", "mismatched_model")
            except Rejection as rejection:
                found.fault(rejection.code, rejection.message, number)
                continue
            try:
                question = dialect.read(body, {})
            except (Rejection, *MALFORMED):
                continue  # It fails by itself, later, in the error file.
            found.tokens += question.input_tokens
            texts += len(question.texts)
    if not found.offsets:
        found.fault("empty_file", "The input file is empty.")
    if len(found.offsets) > behaviour.batch_max_requests:
        found.fault("too_many_tasks", f"A batch may hold at most {behaviour.batch_max_requests} requests.")
    if dialect.product == "embeddings" and texts > behaviour.batch_max_inputs:
        found.fault("too_many_inputs", f"A batch may hold at most {behaviour.batch_max_inputs} inputs.")
    if found.model and behaviour.models is not None and found.model not in behaviour.models:
        found.fault("model_not_found", f"The model '{found.model}' is not supported by the Batch API.", 1)
    return found


def _body(line: bytes, endpoint: str, ids: set[str]) -> Json:
    try:
        entry = loads(line)
        custom_id, method, url, body = entry["custom_id"], entry["method"], entry["url"], entry["body"]
        require(isinstance(body["model"], str), "'model' must be a string.", "invalid_type")
    except KeyError as name:
        raise Rejection(400, "missing_required_parameter", f"Missing required parameter: {name}.") from None
    except MALFORMED:
        raise Rejection(400, "invalid_json_line", "This line is not parseable as a request.") from None
    require(isinstance(custom_id, str), "'custom_id' must be a string.", "invalid_type")
    require(custom_id not in ids, "The custom_id of each request must be unique.", "duplicate_custom_id")
    ids.add(custom_id)
    require(method == "POST", "The method must be POST.", "invalid_method")
    require(url == endpoint, "The URL does not match the batch's endpoint.", "invalid_url")
    request: Json = body
    return request
