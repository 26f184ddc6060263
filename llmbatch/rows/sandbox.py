"""Jinja, set up for prompts: data is never escaped, and never shows as a Python repr."""

import json
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range
from jinja2.utils import Namespace

from llmbatch.errors import RowError, UsageError
from llmbatch.jsonio import Json
from llmbatch.rows.records import as_text, find_field, no_such_field

_ROW = "row"
_FUNCTIONS = {"range": safe_range, "dict": dict, "namespace": Namespace}
_TEXT_FILTERS = {"capitalize", "indent", "lower", "replace", "title", "trim", "truncate", "upper", "wordwrap"}


class SandboxedTemplate:
    def __init__(self, source: str) -> None:
        environment = _Environment()
        try:
            self._tree = environment.parse(source)
            _convert_operands_to_text(self._tree)
            self._tree.set_environment(environment)
            variables = meta.find_undeclared_variables(self._tree)
            self._template = environment.from_string(self._tree)
        except TemplateSyntaxError as error:
            hint = " For a column such as Review Text, write {{ review_text }}." * (
                "end of print" in str(error)
            )
            cause = (error.message or "").rstrip(".")
            raise UsageError(
                f"The template is not valid, on its line {error.lineno}: {cause}.{hint}"
            ) from None
        # A name is a function only where it is called, so a column may be called "range".
        called = {_name_of(call.node) for call in self._tree.find_all(nodes.Call)}
        self._functions = {name: function for name, function in _FUNCTIONS.items() if name in called}
        self._uses_row = _ROW in variables
        variables -= {_ROW, *self._functions}
        names = dict.fromkeys(node.name for node in self._tree.find_all(nodes.Name))
        self._variables = [name for name in names if name in variables]
        self._row_keys = _keys_looked_up_in_row(self._tree) if self._uses_row else []
        self.fields = list(dict.fromkeys([*self._variables, *self._row_keys]))

    def as_blanks(self) -> list[tuple[str, str]] | None:
        """A template of nothing but text and `{{ name }}`, as (text, "") and ("", name) parts."""
        parts = []
        for statement in self._tree.body:
            if not isinstance(statement, nodes.Output):
                return None
            for node in statement.nodes:
                if isinstance(node, nodes.TemplateData):
                    parts.append((node.data, ""))
                elif isinstance(node, nodes.Name) and node.name in self._variables:
                    parts.append(("", node.name))
                else:
                    return None
        return parts

    def render(self, fields: Json) -> str:
        values: Json = dict(self._functions)
        for name in self._variables:
            key = find_field(fields, name)
            values[name] = _Missing(obj=fields, name=name) if key is None else fields[key]
        if self._uses_row:
            values[_ROW] = self._row(fields)
        try:
            return "".join(self._template.root_render_func(self._template.new_context(values, shared=True)))
        except RowError:
            raise
        except Exception as error:  # An expression can raise anything.
            raise RowError(f"the template fails: {error}") from None

    def _row(self, fields: Json) -> Any:
        """The whole record, unless the template can mean a field that is called "row"."""
        key = find_field(fields, _ROW)
        if key is None or (self._row_keys and not isinstance(fields[key], dict | list)):
            return fields
        return fields[key]


class _Missing(StrictUndefined):
    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        if isinstance(self._undefined_obj, dict) and not self._undefined_hint:
            return no_such_field(self._undefined_obj, str(self._undefined_name))
        return super()._undefined_message


class _Environment(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__(undefined=_Missing, finalize=_text)
        self.globals.clear()
        self.filters.update(string=_text, tojson=_json)
        del self.filters["random"]  # A row must give the same prompt each time, or it is bought again.

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Data comes first: `order.items` is the order's items, not a method of dict."""
        if isinstance(obj, dict) and (key := find_field(obj, attribute)) is not None:
            return obj[key]
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, dict) and isinstance(argument, str):
            key = find_field(obj, argument)
            return _Missing(obj=obj, name=argument) if key is None else obj[key]
        return super().getitem(obj, argument)


def _text(value: Any) -> str:
    return str(value) if isinstance(value, Undefined) else as_text(value)


def _json(value: Any, indent: int | None = None) -> str:
    """Jinja's own filter escapes for HTML and sorts the keys."""
    return json.dumps(value, ensure_ascii=False, indent=indent, default=_text)


def _convert_operands_to_text(tree: nodes.Template) -> None:
    """Jinja would use str() on these, which makes "None" of null and a repr of a list."""

    def filtered(operand: nodes.Expr, name: str, *arguments: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(operand, name, list(arguments), [], None, None, lineno=operand.lineno)

    for concat in list(tree.find_all(nodes.Concat)):
        concat.nodes = [filtered(operand, "string") for operand in concat.nodes]
    for call in list(tree.find_all(nodes.Filter)):
        if call.node and call.name in _TEXT_FILTERS:
            call.node = filtered(call.node, "string")
        elif call.node and call.name == "join" and len(call.args) <= 1 and not call.kwargs:
            call.node = filtered(call.node, "map", nodes.Const("string"))


def _name_of(node: nodes.Node) -> str | None:
    return node.name if isinstance(node, nodes.Name) else None


def _keys_looked_up_in_row(tree: nodes.Template) -> list[str]:
    """The keys in `row["key"]` and `row.key`."""
    items = [node.arg for node in tree.find_all(nodes.Getitem) if _name_of(node.node) == _ROW]
    attributes = [node.attr for node in tree.find_all(nodes.Getattr) if _name_of(node.node) == _ROW]
    return [
        *(str(item.value) for item in items if isinstance(item, nodes.Const)),
        *(attribute for attribute in attributes if not hasattr(dict, attribute)),
    ]
