import pytest

from llmbatch.errors import RowError, UsageError
from llmbatch.rows.template import Template

FIELDS = {
    "Review Text": "Good",
    "Price ($)": 5,
    "tags": ["é", None, True],
    "order": {"items": "<b>", "a": 1},
    "note": None,
    "range": "wide",
}


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("Say: {{ review_text }}!\n", "Say: Good!"),
        ('{{ row["Review Text"] }} {{ row["price ($)"] + 1 }} {{ row.review_text }}', "Good 6 Good"),
        ("{{ tags }}|{{ note }}|{{ range }}", '["é", null, true]||wide'),
        ("{% if true %}{{ tags }}|{{ note }}|{{ range }}{% endif %}", '["é", null, true]||wide'),
        ("{{ note ~ tags }}|{{ note | upper }}|{{ tags | join('/') }}", '["é", null, true]||é//true'),
        ("{{ order.items }} {{ order | tojson }}", '<b> {"items": "<b>", "a": 1}'),
        ("{{ absent | default('-') }}{% if absent is defined %}!{% endif %}", "-"),
        ("{% for n in range(2) %}{{ n }}{% endfor %}", "01"),
        ("{% raw %}{{ x }}{% endraw %}", "{{ x }}"),
    ],
)
def test_rendering(source, text):
    assert Template(source).render(FIELDS) == text


@pytest.mark.parametrize("source", ["{{ text }}", "{{ row.text }}", "{{ text | trim }}"])
def test_data_is_neither_escaped_nor_evaluated(source):
    text = '{{x}} {# <b> "q" & {% if %} {0} %s \ud83d'
    assert Template(source).render({"text": text}) == text


def test_a_column_called_row():
    assert Template("{{ row }}").render({"row": "7"}) == "7"
    assert Template("{{ row['a b'] }}").render({"row": "7", "a b": "x"}) == "x"
    assert Template("{{ row }}").render({"a": 1}) == '{"a": 1}'


def test_fields_are_the_names_that_a_record_must_supply():
    template = Template(
        "{{ b }} {% for x in a %}{{ x }}{{ loop.index }}{% endfor %} {{ row['C d'] }} {{ b }}"
    )
    assert template.fields == ["b", "a", "C d"]


@pytest.mark.parametrize("use", ["txt", "txt | upper", "row['txt']", "txt | tojson", "txt ~ 'a'"])
def test_a_missing_field_lists_those_that_exist(use):
    with pytest.raises(RowError, match="no field 'txt'; the fields are 'id', 'text'"):
        Template("{{ " + use + " }}").render({"id": 1, "text": "a"})


@pytest.mark.parametrize("source", ["{{ a", "{{ Review Text }}", "{{ a | nosuch }}", "{{ a | random }}"])
def test_a_syntax_error_is_a_usage_error(source):
    with pytest.raises(UsageError, match="line 1"):
        Template(source)


@pytest.mark.parametrize(
    "source", ["{{ a.__class__ }}", "{{ a.append(1) }}", "{% include 'x' %}", "{{ 1 / 0 }}", "{{ a.index }}"]
)
def test_unsafe_or_failing_expressions_fail_the_row(source):
    with pytest.raises(RowError):
        Template(source).render({"a": []})
