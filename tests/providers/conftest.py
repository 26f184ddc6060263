"""Every request that these tests send is held to the official SDK's type for it."""

import types
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types import EmbeddingCreateParams
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from typing_extensions import get_type_hints, is_typeddict

REQUEST_TYPES = {
    "/v1/chat/completions": CompletionCreateParamsNonStreaming,
    "/v1/responses": ResponseCreateParamsNonStreaming,
    "/v1/messages": MessageCreateParamsNonStreaming,
    "/v1/embeddings": EmbeddingCreateParams,
}


@cache
def fields_of(kind):
    fields = get_type_hints(kind, include_extras=True)
    return fields, {name for name, field in fields.items() if get_origin(field) is Required}


def fits(value, kind):
    """Stricter than pydantic, which passes unknown keys and does not look inside an Iterable."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return True
    if origin in (Required, Annotated):
        return fits(value, arguments[0])
    if origin in (Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(kind):
        fields, required = fields_of(kind)
        known = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return known and all(fits(value[name], fields[name]) for name in value)
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    if origin and issubclass(origin, Iterable):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return type(value) is kind or (kind, type(value)) == (float, int)


@pytest.fixture
def sdk_takes():
    return lambda path, body: fits(body, REQUEST_TYPES[path])


@pytest.fixture
def request_fields():
    return lambda path: set(fields_of(REQUEST_TYPES[path])[0])


@pytest.fixture
def server(server, sdk_takes):
    yield server
    for request in server.requests:
        assert sdk_takes(request.path, request.body), request.body


@pytest.fixture
def bodies(server):
    """The bodies sent so far."""
    return lambda: [request.body for request in server.requests]
