"""These tests need a real server: `make test-local` starts one."""

import os

import pytest


@pytest.fixture(autouse=True)
def ollama(isolated, monkeypatch):
    if "OLLAMA_URL" not in os.environ:
        pytest.skip("needs an Ollama server: run `make test-local`")
    monkeypatch.setenv("LLMBATCH_PROVIDER", "ollama")
    monkeypatch.setenv("LLMBATCH_BASE_URL", os.environ["OLLAMA_URL"])
    monkeypatch.setenv("LLMBATCH_MODEL", "smol")
