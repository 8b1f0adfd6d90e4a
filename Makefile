PYTHON ?= python3
BIN := .venv/bin
ENV := .venv/.installed

export DAGSTER_DISABLE_TELEMETRY := 1
# Without cached bytecode, each process of the tests compiles the package and the tests again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test e2e lint demo dev

$(ENV): PACKAGES := ".[dev]"
$(ENV)-demo: PACKAGES := .
$(ENV)-ui: PACKAGES := . dagster-webserver
$(ENV) $(ENV)-demo $(ENV)-ui: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable $(PACKAGES)
	touch $@

test: $(ENV)
	$(BIN)/pytest -q -n 2 --dist worksteal

e2e: $(ENV)
	$(BIN)/pytest -q -n 2 --dist loadfile -m e2e

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(ENV)-demo
	$(BIN)/python -m example_defs.demo

dev: $(ENV)-ui
	mkdir -p .demo/dagster .demo/inbox
	cp example_defs/dagster.yaml .demo/dagster/
	DAGSTER_HOME="$(CURDIR)/.demo/dagster" $(BIN)/dagster dev -m example_defs.definitions
