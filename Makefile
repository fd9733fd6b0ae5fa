# Each target sets up all that it needs, given Python 3.15 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-fast lint chaos bench constraints

demo: .venv/installed
	$(BIN)/graphfeed demo

test: lint
	$(BIN)/pytest $(ARGS)

test-fast: .venv/installed
	$(BIN)/pytest -m "not servers" $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: .venv/installed
	$(BIN)/python -m tests.chaos.run $(ARGS)

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

constraints: .venv/installed
	$(BIN)/uv pip compile -q --upgrade --universal --python-version 3.15 --all-extras --group dev --no-header --no-annotate \
		pyproject.toml -o constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode -c constraints.txt --group dev -e '.[embed,testing]'
	$(BIN)/python -m compileall -q src
	touch $@
