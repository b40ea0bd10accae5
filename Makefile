PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find src -path '*/native/*' -type f)
PYTEST := $(BIN)/pytest -n 2 --dist worksteal -q

.PHONY: setup demo test test-fast lint clean

setup: .venv/.package .venv/.dev

.venv/.package: pyproject.toml hatch_build.py $(NATIVE)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.%: requirements/%.txt $(wildcard requirements/*.txt) | .venv/.package
	$(BIN)/pip install --quiet -r $<
	touch $@

# The example is meant to run out of memory, for which `check` exits with 1.
demo: .venv/.package .venv/.demo
	$(BIN)/oomless check --gpu t4 -- $(BIN)/python examples/segmentation.py; test $$? -eq 1

# Each of the tests' many processes would otherwise compile the source anew where Python may not cache it.
test: setup
	$(BIN)/python -m compileall -q src
	$(PYTEST)

test-fast: .venv/.package .venv/.fast
	$(BIN)/python -m compileall -q src
	$(PYTEST) --without-torch tests/unit tests/golden

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	for flags in -U_FORTIFY_SOURCE "-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3"; do \
		rm -rf build/strict && mkdir -p build && cp -r src build/strict && \
		CC="$(CC) -Werror $$flags" $(BIN)/python hatch_build.py build/strict || exit; \
	done

clean:
	rm -rf .venv build dist $(shell find src -name built -type d)
