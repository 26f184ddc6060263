"""The formats with a JSON object on each line: llmbatch's own, and the OpenAI Batch API's."""

from collections.abc import Sequence
from itertools import count
from typing import BinaryIO

from llmbatch.jsonio import dumps, loads
from llmbatch.rows.records import as_text, parse_fields

_RESULT_KEYS = {"id", "status", "output", "error", "finish_reason", "cost_usd", "cached"}
_REQUEST_ID_PREFIX = "batch_req_llmbatch_"


class JsonLinesWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, lines: Sequence[bytes]) -> None:
        self._file.write(b"".join(lines))

    def close(self) -> None:
        self._file.flush()


class BatchOutputWriter(JsonLinesWriter):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._numbers = count(1)

    def write(self, lines: Sequence[bytes]) -> None:
        super().write([self._batch_line(line) for line in lines])

    def _batch_line(self, line: bytes) -> bytes:
        result = parse_fields(line)
        request_id = f"{_REQUEST_ID_PREFIX}{next(self._numbers)}"
        body = result.get("raw")
        response = None if body is None else {"status_code": 200, "request_id": request_id, "body": body}
        entry = {
            "id": request_id,
            "custom_id": as_text(result["id"]),
            "response": response,
            "error": None if response else result["error"],
        }
        labels = {key: result[key] for key in ("sample", "simulated") if key in result}
        return dumps(entry | labels) + b"\n"


def is_result_line(line: bytes) -> bool:
    try:
        value = loads(line)
    except ValueError:
        return False
    return isinstance(value, dict) and (
        value.keys() >= _RESULT_KEYS or str(value.get("id")).startswith(_REQUEST_ID_PREFIX)
    )
