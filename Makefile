# Each target first creates .venv with what it needs.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint

demo: .venv/demo
	$(BIN)/daml demo

test: .venv/dev
	$(BIN)/pytest

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[demo]"
	touch $@

# The source build of dbt's parser downloads a file, so take its wheel.
.venv/dev: pyproject.toml | $(BIN)/python
	$(INSTALL) --only-binary dbt-core-experimental-parser torch==2.13.0 --editable ".[dev]"
	touch $@
