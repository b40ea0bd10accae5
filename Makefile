PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find src -path '*/native/*' -type f)

.PHONY: setup demo test lint clean

setup: .venv/.native

.venv/.installed: pyproject.toml requirements-dev.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@

.venv/.native: .venv/.installed hatch_build.py $(NATIVE)
	$(BIN)/python hatch_build.py
	touch $@

# The example is meant to run out of memory, for which `check` exits with 1.
demo: setup
	$(BIN)/oomless check --gpu t4 -- $(BIN)/python examples/segmentation.py; test $$? -eq 1

# Each of the tests' many processes would otherwise compile the source anew where Python may not cache it.
test: setup
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n 2 --dist worksteal -q

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv build dist $(shell find src -name built -type d)
