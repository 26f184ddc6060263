PYTHON ?= python3
BIN := .venv/bin
LLMBATCH := $(BIN)/llmbatch
DEMO := build/demo
SENTIMENT := --system "Is this review positive, neutral or negative?" --max-tokens 20

.PHONY: install test lint docs demo demo-local test-local test-cluster test-install bench

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

test: install
	$(BIN)/pytest -q -n 3 -rs --ignore tests/local --ignore tests/cluster

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: install
	$(BIN)/python scripts/settings_page.py > docs/settings.md

# The same file twice: the first run rides out 429s and faults, and the second is free.
demo: install
	rm -rf $(DEMO)
	$(LLMBATCH) run samples/reviews.jsonl -o $(DEMO)/reviews.jsonl --state-dir $(DEMO)/state --simulate $(SENTIMENT)
	$(LLMBATCH) run samples/reviews.jsonl -o $(DEMO)/reviews.jsonl --state-dir $(DEMO)/state --simulate $(SENTIMENT)
	$(LLMBATCH) cost-report --state-dir $(DEMO)/state --simulate

demo-local: install
	scripts/with-ollama sh -c '$(LLMBATCH) run samples/reviews.jsonl -o $(DEMO)/local.jsonl --state-dir $(DEMO)/state \
		--provider ollama --base-url "$$OLLAMA_URL" --model smol --limit 20 --choices positive,neutral,negative $(SENTIMENT)'
	head -n 3 $(DEMO)/local.jsonl

test-local: install
	scripts/with-ollama $(BIN)/pytest -q -rx tests/local

test-cluster: install
	$(BIN)/pytest -q -rs tests/cluster

test-install:
	PYTHON=$(PYTHON) scripts/check-install

build/peers/installed: benchmarks/requirements.txt
	$(PYTHON) -m venv build/peers
	build/peers/bin/pip install --quiet --requirement $<
	touch $@

# About 25 minutes. For less: make bench ONLY="rate quota", or ONLY=--quick.
bench: install build/peers/installed
	@$(BIN)/python -m benchmarks $(ONLY)
