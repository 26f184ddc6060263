import http.client
import json
from dataclasses import dataclass
from urllib.parse import urlsplit

import openai
import pytest

from llmbatch.simulator import Simulator


@dataclass
class Clock:
    now: float = 1_800_000_000

    def __call__(self):
        return self.now


@dataclass
class Received:
    status: int
    headers: dict
    content: bytes

    @property
    def body(self):
        return json.loads(self.content)

    @property
    def text(self):
        return self.body["choices"][0]["message"]["content"]

    @property
    def error(self):
        return self.body["error"]


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def simulator(clock):
    with Simulator(clock=clock) as simulator:
        yield simulator


@pytest.fixture
def behaviour(simulator):
    return simulator.behaviour


@pytest.fixture(scope="session")
def http_client():
    """Shared, because making one loads the system's certificates."""
    with openai.DefaultHttpxClient(trust_env=False) as client:
        yield client


@pytest.fixture
def sdk(simulator, http_client):
    return openai.OpenAI(
        base_url=simulator.url,
        api_key="test-key",
        admin_api_key=simulator.behaviour.admin_key,
        max_retries=0,
        http_client=http_client,
        _strict_response_validation=True,
    )


@pytest.fixture
def connection(simulator):
    connection = http.client.HTTPConnection(urlsplit(simulator.url).netloc, timeout=10)
    yield connection
    connection.close()


@pytest.fixture
def post(connection):
    def post(path, body, headers=None):
        try:
            connection.request("POST", f"/v1{path}", json.dumps(body).encode(), headers or {})
            reply = connection.getresponse()
            return Received(reply.status, dict(reply.headers), reply.read())
        except (OSError, http.client.HTTPException):
            connection.close()
            raise

    return post


@pytest.fixture
def ask(post):
    def ask(text="Hello", schema=None, headers=None, **parameters):
        if schema:
            spec = {"name": "reply", "strict": True, "schema": schema}
            parameters["response_format"] = {"type": "json_schema", "json_schema": spec}
        body = {"model": "gpt-4.1-mini", "messages": [{"role": "user", "content": text}], **parameters}
        return post("/chat/completions", body, headers)

    return ask
