PYTHON ?= python3
CONDA ?= micromamba
BIN := .venv/bin
NATIVE := $(shell find src -path '*/native/*' -type f)
PYTEST := $(BIN)/pytest -n 2 --dist worksteal -q

# The ends of what docs/install.md says is supported: a Python, and then what pip installs in it.
probe := 3.8 torch==1.12.1 'numpy<2'
oldest := 3.8 torch==2.1.2 'numpy<2'
newest := 3.14 torch numpy
SEEDS ?= 0:24

.DELETE_ON_ERROR:
.PHONY: setup demo test test-fast test-oldest-probe test-versions wheels lint lint-python lint-native clean

setup: .venv/.package .venv/.dev

.venv/.package: pyproject.toml hatch_build.py $(NATIVE)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	OOMLESS_REQUIRE_NATIVE=1 $(BIN)/pip install --quiet -e .
	touch $@

# pip compiles on one core, and the packages' own tests too. Not every file in them is valid Python.
.venv/.%: requirements/%.txt $(wildcard requirements/*.txt) | .venv/.package
	$(BIN)/pip install --quiet --no-compile -r $<
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests?/' .venv/lib || true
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

build/envs/%/bin/python:
	$(CONDA) create --yes --quiet --prefix $(CURDIR)/build/envs/$* --channel conda-forge python=$(firstword $($*)) uv
	build/envs/$*/bin/uv pip install --quiet --no-cache --compile-bytecode --python $@ $(wordlist 2,9,$($*))

test-oldest-probe: setup build/envs/probe/bin/python
	OOMLESS_TEST_OLD_PYTHON=$(CURDIR)/build/envs/probe/bin/python $(PYTEST) -k oldest tests/integration

test-versions: setup build/envs/oldest/bin/python build/envs/newest/bin/python
	for end in oldest newest; do \
		OOMLESS_TEST_PYTHON=$(CURDIR)/build/envs/$$end/bin/python $(BIN)/python benchmarks/soundness.py $(SEEDS) --jobs 2 || exit; \
	done

wheels: .venv/.wheels
	for processor in x86_64 aarch64; do \
		OOMLESS_REQUIRE_NATIVE=1 OOMLESS_PLATFORM=manylinux_2_17_$$processor \
		CC="$(CURDIR)/$(BIN)/python -m ziglang cc -s -target $$processor-linux-gnu.2.17" $(BIN)/python -m build || exit; \
		$(BIN)/auditwheel show dist/oomless-*_$$processor.whl | tr '\n' ' ' | grep -E 'tag: *"manylinux_2_([0-9]|1[0-7])_' || exit; \
	done

lint: lint-native lint-python

lint-python: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-native: .venv/.package .venv/.fast
	for flags in -U_FORTIFY_SOURCE "-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3"; do \
		rm -rf build/strict && mkdir -p build && cp -r src build/strict && \
		CC="$(CC) -Werror $$flags" $(BIN)/python hatch_build.py build/strict || exit; \
	done

clean:
	rm -rf .venv build dist $(shell find src -name built -type d)
