from datetime import datetime
from decimal import Decimal
from types import MappingProxyType

import pytest

from llmbatch.errors import RowError
from llmbatch.rows.records import Fault, find_field, parse_fields, record_from


@pytest.mark.parametrize("number", [2**63, 2**64, -(2**63) - 1, 10**40 + 1])
def test_long_integers_are_exact_at_any_depth(number):
    (parsed,) = parse_fields(b'{"a": {"b": [%d]}}' % number)["a"]["b"]
    assert (type(parsed), parsed) == (int, number)


def test_python_values_become_json():
    row = {"at": datetime(2024, 5, 1, 9), "price": Decimal("1.10"), "nan": float("nan"), 7: ("a", "\ud800")}
    record = record_from(3, MappingProxyType(row))
    assert record.fields == {"at": "2024-05-01T09:00:00", "price": "1.10", "nan": None, "7": ["a", "\ud800"]}
    assert parse_fields(record.json) == record.fields


def test_a_string_is_a_prompt():
    assert record_from(1, "Hi") == (1, {"prompt": "Hi"}, b'{"prompt":"Hi"}')


def test_other_values_and_cycles_are_faults():
    cycle = {}
    cycle["self"] = cycle
    assert all(isinstance(record_from(1, value), Fault) for value in (5, None, ["a"], cycle))


def test_a_name_matches_exactly_first_and_loosely_next():
    fields = {"Text": 1, "text": 2, " Review  Text": 3, "_id": 4}
    assert find_field(fields, "text") == "text"
    assert find_field(fields, "review_text") == " Review  Text"
    assert find_field(fields, "id") is None
    with pytest.raises(RowError, match="'Text' or 'text'"):
        find_field(fields, "TEXT")
