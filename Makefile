PYTHON ?= python3
BIN := .venv/bin
ENV := .venv/.installed
NEXT := .tools/duckdb-2
TYPES := .tools/mypy

export DAGSTER_DISABLE_TELEMETRY := 1
# Without cached bytecode, each process of the tests compiles the package and the tests again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-sql e2e lint demo dev

$(ENV): PACKAGES := ".[dev]"
$(ENV)-demo: PACKAGES := .
$(ENV)-ui: PACKAGES := . dagster-webserver
$(ENV) $(ENV)-demo $(ENV)-ui: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable $(PACKAGES)
	touch $@

test: $(ENV)
	$(BIN)/pytest -q -n 2 --dist worksteal

# DuckDB 2.0 has no DuckLake yet, so only sql/ runs there, and the package is not installed.
$(NEXT)/.installed: Makefile constraints.txt
	$(PYTHON) -m venv $(NEXT)
	$(NEXT)/bin/python -m pip install --quiet --constraint constraints.txt pytest lazy-loader
	$(NEXT)/bin/python -m pip install --quiet duckdb==2.0.1
	touch $@

test-sql: $(NEXT)/.installed
	$(NEXT)/bin/pytest -q --noconftest tests/sql

e2e: $(ENV)
	$(BIN)/pytest -q -n 2 --dist loadfile -m e2e

# mypy and dbt need different versions of pathspec.
$(TYPES)/.installed: Makefile
	$(PYTHON) -m venv $(TYPES)
	$(TYPES)/bin/python -m pip install --quiet mypy==2.5.0
	touch $@

lint: $(ENV) $(TYPES)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(TYPES)/bin/mypy --python-executable $(BIN)/python
	$(BIN)/lint-imports

demo dev: export DAGSTER_HOME := $(CURDIR)/.demo/dagster

demo: $(ENV)-demo
	$(BIN)/python -m example_defs.demo

dev: $(ENV)-ui
	mkdir -p .demo/dagster .demo/inbox
	cp example_defs/dagster.yaml .demo/dagster/
	$(BIN)/dagster dev -m example_defs.definitions
