# Every target does its own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv-lowest

.PHONY: run test test-lowest lint benchmark

run: .venv/installed
	$(BIN)/probekit run quickstart

test: .venv/installed
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile

# Each library at the lower bound that pyproject.toml states.
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	sed -nE '/^dependencies/,/^\[project.scripts/s/.*"([a-z0-9.-]+)>=([0-9.]+).*/\1==\2/p' \
		pyproject.toml > $(LOWEST)/pins.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/pins.txt --editable ".[dev]"
	OMP_WAIT_POLICY=passive $(LOWEST)/bin/pytest $(TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[benchmarks]"
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
