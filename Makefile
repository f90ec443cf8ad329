PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest -n auto --dist worksteal

.PHONY: demo test test-all lint

demo: $(VENV)/.base
	$(BIN)/dpic demo

test: $(VENV)/.dev
	$(PYTEST) -m "not slow"

test-all: $(VENV)/.dev
	$(PYTEST)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# The demo needs only the base dependencies, at the versions that the tests use.
$(VENV)/.base: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable .
	touch $@

$(VENV)/.dev: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable .
	touch $@ $(VENV)/.base
