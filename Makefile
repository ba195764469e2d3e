# Each target installs what it needs into .venv. Only Python 3.11 or later is required.
PYTHON ?= python3
BIN := .venv/bin
QUESTION ?= What is the weather in Beijing right now?
INSTALL := $(if $(shell command -v uv),uv pip install --quiet --python $(BIN)/python,$(BIN)/python -m pip install --quiet --disable-pip-version-check)

.PHONY: demo test test-slow test-cluster lint bench docs

demo: .venv/.local
	$(BIN)/callsheet run examples/weather.py "$(QUESTION)" --model local

# These drive a browser, run a real model, a fuzzer or a type checker, or kill a process at every step.
SLOW := tests/console tests/server/front_ends/test_example.py tests/models/test_local_real.py \
	tests/models/test_llama_server.py tests/journal/test_crashes.py tests/journal/test_waits.py \
	tests/journal/test_children.py tests/server/test_document.py tests/run/test_inferred_types.py \
	tests/run/test_random_conversations.py

# Compiled modules are kept even where the environment says otherwise, as tests start many Pythons.
unexport PYTHONDONTWRITEBYTECODE

test: .venv/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal $(addprefix --ignore ,$(SLOW) tests/cluster)

test-slow: .venv/.dev
	$(BIN)/pytest -q $(SLOW)

test-cluster: .venv/.dev
	$(BIN)/pytest -q tests/cluster
	CALLSHEET_TEST_CLUSTER=1 $(BIN)/pytest -q tests/server

lint: .venv/.dev
	$(BIN)/ruff check . .ci
	$(BIN)/ruff format --check . .ci
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m bench $(ARGS)

docs: .venv/.docs
	rm -rf build/manual && mkdir -p build/manual
	tar -c --exclude node_modules --exclude __pycache__ --exclude '.*' \
		README*.md CHANGELOG.md LICENSE docs examples deploy | tar -x -C build/manual
	$(BIN)/zensical build --strict --clean
	@echo 'To read it: $(BIN)/python -m http.server --bind 127.0.0.1 --directory build/site 8080'

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "callsheet needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.%: pyproject.toml | $(BIN)/python
	@echo 'Installing callsheet[$*] into .venv'
	@$(INSTALL) --editable '.[$*]'
	@touch $@
